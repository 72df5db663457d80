"""MAPE's objective: a pose loss on every modality, and MAL between each pair's early features."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpose.keypoints.udp import UdpCodec
from jaxpose.methods.supervised import PoseLoss
from jaxpose.models.variables import Variables, flatten, nest
from jaxpose.models.vitpose import ViTPose

DIRECTIONS = ("both", "vis_to_ir", "ir_to_vis")

type Batch = dict[str, jax.Array]


class Extras(NamedTuple):
    statistics: Variables  # the updated running statistics
    metrics: dict[str, jax.Array]


def gram(features: jax.Array) -> jax.Array:
    """[M, C] -> [C, C], uncentred and divided by M."""
    features = features.astype(jnp.float32)
    return jnp.matmul(features.T, features, precision="highest") / len(features)


@partial(jax.jit, static_argnames="direction")
def modality_adaptive_loss(
    visible: jax.Array, infrared: jax.Array, direction: str = "both"
) -> jax.Array:
    """MAL, the paper's equation 6: features [P, M, C] of P pairs -> [P].

    The modality at the tail of `direction` is the teacher, and gets no gradient.
    """
    if direction not in DIRECTIONS:
        raise ValueError(f"direction is one of {DIRECTIONS}, not {direction!r}")
    if direction == "vis_to_ir":
        visible = jax.lax.stop_gradient(visible)
    if direction == "ir_to_vis":
        infrared = jax.lax.stop_gradient(infrared)
    return 0.25 * ((jax.vmap(gram)(infrared) - jax.vmap(gram)(visible)) ** 2).mean((1, 2))


@dataclass(frozen=True, kw_only=True)
class Mape:
    """With `mal_weight` 0 this is plain supervised training, on one view or several.

    A batch holds P people in V views, visible first:
    `images` [P, V, H, W, 3], `modality` [P, V], `joints` [P, K, 2] and `labelled` [P, K].
    """

    model: ViTPose
    codec: UdpCodec
    pose_loss: PoseLoss
    mal_weight: float = 0.0
    mal_direction: str = "both"

    def __call__(
        self, variables: Variables, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Extras]:
        people, views = batch["modality"].shape
        # One pass for all views: shared BatchNorms must train on the blend that they are tested on.
        outputs, updated = self.model.apply(
            nest(variables),
            jax.lax.collapse(batch["images"], 0, 2),
            batch["modality"].ravel(),
            train=True,
            mutable=["batch_stats"],
            rngs={"dropout": key},
        )
        maps, style, _ = (x.reshape(people, views, *x.shape[1:]) for x in outputs)

        targets, weights = jax.vmap(self.codec.encode)(batch["joints"], batch["labelled"])
        per_view = jax.vmap(self.pose_loss.per_joint, in_axes=(0, None))
        loss = (jax.vmap(per_view)(maps, targets) * weights[:, None]).mean()
        metrics = {"pose_loss": loss}
        if self.mal_weight:
            mal = modality_adaptive_loss(style[:, 0], style[:, 1], self.mal_direction).mean()
            loss = loss + self.mal_weight * self.pose_loss.scale * mal
            # MAL also falls when the features merely shrink, so their size is logged beside it.
            metrics |= {"mal": mal, "feature_rms": jnp.sqrt((style**2).mean())}
        return loss, Extras(flatten(updated), metrics)
