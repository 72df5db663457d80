"""MHFCL's phases: RHR alone, VPE alone, then everything together."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxpose.methods.base import Batch, Extras, Method, Metrics
from jaxpose.methods.image_losses import mean_distance
from jaxpose.methods.supervised import Supervised, Terms
from jaxpose.models.base import Outputs
from jaxpose.models.mhfcl import TWO_STAGE, Mhfcl
from jaxpose.models.variables import Variables, nest, statistics_of

RETINEX, FUSION = "params/retinex/", "params/fusion/"

_EDGE_SHARPNESS = 10
_LUMA = (0.299, 0.587, 0.114)


def retinex_losses(pictures: jax.Array, layers: jax.Array) -> Metrics:
    """Of pictures [N, H, W, 3] in [0, 1], and their reflectance and illumination [N, H, W, 4]."""
    reflectance, illumination = layers[..., :3], layers[..., 3:]
    means = reflectance.mean((1, 2))
    return {
        "recon": mean_distance(reflectance * illumination, pictures),
        "smooth": _roughness(illumination[..., 0], (reflectance * jnp.array(_LUMA)).sum(-1)),
        "const": ((means - jnp.roll(means, 1, axis=1)) ** 2).sum(1).mean(),
        "anchor": mean_distance(illumination, pictures.max(-1, keepdims=True)),
    }


def _roughness(illumination: jax.Array, grey: jax.Array) -> jax.Array:
    """RetinexNet's: light may change only at the reflectance's edges. Both are [N, H, W].

    The paper's equation 2 differentiates the input, and so could not smooth the illumination.
    """
    total = jnp.zeros(())
    for axis in (1, 2):
        steps = jnp.abs(jnp.diff(illumination, axis=axis))
        edges = jnp.pad(jnp.abs(jnp.diff(grey, axis=axis)), [(0, 0), (1, 1), (1, 1)])
        edges = edges[:, :-2] + edges[:, 1:-1] + edges[:, 2:]
        edges = (edges[..., :-2] + edges[..., 1:-1] + edges[..., 2:]) / 9
        total += (steps * jnp.exp(-_EDGE_SHARPNESS * edges)).mean()
    return total


@dataclass(frozen=True, kw_only=True)
class RetinexWeights:
    recon: float
    smooth: float
    const: float
    anchor: float = 0.0  # not in the paper, where nothing makes the reflectance brighter

    def __call__(self, model: Mhfcl, images: jax.Array, layers: jax.Array) -> Terms:
        losses = retinex_losses(model.pictures(images), layers)
        used = {name: losses[name] for name, weight in vars(self).items() if weight}
        total = sum((getattr(self, name) * x for name, x in used.items()), jnp.zeros(()))
        return Terms(total, 0.0, {f"{name}_loss": x for name, x in used.items()})


@dataclass(frozen=True, kw_only=True)
class RetinexPhase(Method):
    """A batch holds `images` [P, 1, H, W, 3], and needs no labels."""

    model: Mhfcl
    weights: RetinexWeights

    def trains(self, name: str) -> bool:
        return name.startswith(RETINEX)

    def __call__(
        self, variables: Variables, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, Extras]:
        images = batch["images"][:, 0]
        outputs: Any = self.model.apply(nest(variables), images, method="decompose")
        total, _, metrics = self.weights(self.model, images, outputs[1])
        loss = jnp.asarray(total)
        return loss, Extras(statistics_of(variables), metrics | {"loss": loss})


@dataclass(frozen=True, kw_only=True)
class VpePhase(Supervised):
    model: Mhfcl

    @property
    def entry(self) -> str:
        return "__call__" if self.model.fusion == TWO_STAGE else "estimate"

    def trains(self, name: str) -> bool:
        return super().trains(name) and not name.startswith((RETINEX, FUSION))


@dataclass(frozen=True, kw_only=True)
class JointPhase(Supervised):
    """Equation 7."""

    model: Mhfcl
    weights: RetinexWeights

    def added_terms(
        self, variables: Variables, batch: Batch, outputs: Outputs, progress: jax.Array
    ) -> Terms:
        assert outputs.layers is not None
        return self.weights(self.model, batch["images"][:, 0], outputs.layers[:, 0])
