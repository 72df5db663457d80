"""DANN and AdvEnt: a discriminator learns to tell the modality, and the model to hide it."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxpose.methods.base import ADVERSARY, Batch
from jaxpose.methods.supervised import Supervised, Terms
from jaxpose.models.adversaries import FeatureDiscriminator, MapDiscriminator
from jaxpose.models.base import Outputs
from jaxpose.models.variables import Variables, flatten, nest, under, within

_LEAST_SHARE = 1e-6


@dataclass(frozen=True, kw_only=True)
class _Discriminating(Supervised):
    weight: float
    width: int

    @property
    def discriminator(self) -> nn.Module:
        raise NotImplementedError

    def shown(self, outputs: Outputs) -> jax.Array:
        """What the discriminator sees: [P, V, rows, columns, C]."""
        raise NotImplementedError

    def own_variables(self, variables: Variables, key: jax.Array) -> Variables:
        images = jnp.zeros((1, 1, *self.model.input_size, 3))
        outputs, _ = self.forward(variables, images, jnp.zeros((1, 1), jnp.int32), None)
        return under(ADVERSARY, flatten(self.discriminator.init(key, self.shown(outputs)[0])))

    def judge(self, variables: Variables, shown: jax.Array, infrared: list[int]) -> jax.Array:
        """The cross-entropy of its verdicts, against one label for each view."""
        logits: Any = self.discriminator.apply(
            nest(within(ADVERSARY, variables)), jax.lax.collapse(shown, 0, 2)
        )
        labels = jnp.array(infrared, jnp.float32)[:, None]
        return optax.sigmoid_binary_cross_entropy(
            logits.reshape(*shown.shape[:2], -1), labels
        ).mean()


@dataclass(frozen=True, kw_only=True)
class Dann(_Discriminating):
    """Ganin et al., 2016: the backbone gets the discriminator's gradient, reversed."""

    @property
    def adversary_optimizer(self) -> dict[str, Any]:
        return {}

    @property
    def discriminator(self) -> nn.Module:
        return FeatureDiscriminator(self.width, self.model.dtype)

    def shown(self, outputs: Outputs) -> jax.Array:
        return outputs.features.astype(jnp.float32)

    def added_terms(
        self, variables: Variables, batch: Batch, outputs: Outputs, progress: jax.Array
    ) -> Terms:
        features, factor = self.shown(outputs), 2 * jax.nn.sigmoid(10 * progress) - 1
        fixed = jax.lax.stop_gradient(features)
        loss = self.judge(variables, fixed - factor * (features - fixed), [0, 1])
        weighted = self.weight * self.targets.pose_loss.scale * loss
        return Terms(0.0, weighted, {"discriminator_loss": loss})


@dataclass(frozen=True, kw_only=True)
class AdvEnt(_Discriminating):
    """Vu et al., 2019: infrared heatmaps should be no less certain than visible ones."""

    @property
    def adversary_optimizer(self) -> dict[str, Any]:
        return {"learning_rate": 1e-4, "beta2": 0.99, "weight_decay": 0.0}

    @property
    def discriminator(self) -> nn.Module:
        return MapDiscriminator(self.width, self.model.dtype)

    def shown(self, outputs: Outputs) -> jax.Array:
        return self_information(self.targets.codec.heatmaps(outputs.maps))

    def added_terms(
        self, variables: Variables, batch: Batch, outputs: Outputs, progress: jax.Array
    ) -> Terms:
        maps = self.shown(outputs)
        telling = self.judge(variables, jax.lax.stop_gradient(maps), [0, 1])
        passing = self.judge(jax.lax.stop_gradient(variables), maps[:, 1:], [0])
        weighted = self.weight * self.targets.pose_loss.scale * passing
        return Terms(weighted, telling, {"discriminator_loss": telling, "deception_loss": passing})


def self_information(heatmaps: jax.Array) -> jax.Array:
    """[..., K] -> [..., K + 1]: each joint's and the background's share of a pixel's entropy."""
    shares = jnp.concatenate([heatmaps, 1 - heatmaps.max(-1, keepdims=True)], axis=-1)
    shares = jnp.clip(shares, _LEAST_SHARE, 1)
    shares /= shares.sum(-1, keepdims=True)
    return -shares * jnp.log(shares) / math.log(shares.shape[-1])
