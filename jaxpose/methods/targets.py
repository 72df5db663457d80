"""What the labels ask of a model's outputs: one person's heatmaps, or a whole scene's."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxpose.keypoints.codecs import Codec, gaussian
from jaxpose.methods.base import Batch, Metrics
from jaxpose.methods.losses import PoseLoss
from jaxpose.models.base import Outputs

TAG_WEIGHT = 1e-3  # of the pull, and of the push


@dataclass(frozen=True, kw_only=True)
class TopDown:
    """A batch holds P people: `joints` [P, K, 2] and `labelled` [P, K]."""

    codec: Codec
    pose_loss: PoseLoss

    def __call__(self, outputs: Outputs, batch: Batch) -> Metrics:
        """`outputs` are [P, V, ...]. `pose_loss` is the total, and the rest are parts of it."""
        targets, weights = jax.vmap(self.codec.encode)(batch["joints"], batch["labelled"])
        return {"pose_loss": (self.errors(outputs.maps, targets) * weights[:, None]).mean()}

    def errors(self, maps: jax.Array, targets: jax.Array) -> jax.Array:
        """[P, V, h, w, K] and [P, h, w, K] -> [P, V, K]."""
        return jax.vmap(jax.vmap(self.pose_loss.per_joint, in_axes=(0, None)))(maps, targets)


class BottomUp(TopDown):
    """A batch holds P scenes of M people: `joints` [P, M, K, 2], `labelled` [P, M, K], and
    `counted` [P, H, W], which is false on crowds and on people without labels.
    """

    def __call__(self, outputs: Outputs, batch: Batch) -> Metrics:
        assert outputs.tags is not None
        size = jnp.array(self.codec.input_size[::-1])
        joints = batch["joints"]
        labelled = batch["labelled"] & ((joints >= 0) & (joints < size)).all(-1)
        heatmap_loss = jnp.zeros(())
        for maps in (outputs.maps, outputs.coarse_maps):
            if maps is not None:
                stride = self.codec.input_size[0] // maps.shape[2]
                targets = jax.vmap(scene_heatmaps, (0, 0, None, None))(
                    joints / stride, labelled, maps.shape[2:4], self.codec.sigma
                )
                counted = batch["counted"][:, None, ::stride, ::stride, None]
                heatmap_loss += (counted * (maps - targets[:, None]) ** 2).mean()
        stride = self.codec.input_size[0] // outputs.tags.shape[2]
        by_view = jax.vmap(tag_losses, (0, None, None))
        pull, push = map(jnp.mean, jax.vmap(by_view)(outputs.tags, joints / stride, labelled))
        return {"pose_loss": heatmap_loss + TAG_WEIGHT * (pull + push), "pull": pull, "push": push}


def scene_heatmaps(
    cells: jax.Array, labelled: jax.Array, size: tuple[int, ...], sigma: float
) -> jax.Array:
    """Joints [M, K, 2] and [M, K] -> [h, w, K]. Cell `u` spans from `u` to `u + 1`."""
    down, across = (
        gaussian(jnp.arange(side)[:, None] + 0.5 - cells[:, None, :, axis], sigma)
        for side, axis in zip(size, (1, 0), strict=True)
    )
    return ((labelled[:, None] * down)[:, :, None] * across[:, None]).max(0)


def tag_losses(
    tags: jax.Array, cells: jax.Array, labelled: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """[h, w, K], [M, K, 2] and [M, K] -> the pull within people, and the push between them."""
    x, y = jnp.unstack(jnp.where(labelled[..., None], cells, 0).astype(jnp.int32), axis=-1)
    read = tags[y, x, jnp.arange(tags.shape[-1])]
    shares = labelled / jnp.maximum(labelled.sum(1, keepdims=True), 1)
    means, present = (shares * read).sum(1), labelled.any(1)
    pull = (shares * (read - means[:, None]) ** 2).sum() / jnp.maximum(present.sum(), 1)
    pairs = present[:, None] & present & ~jnp.eye(len(present), dtype=bool)
    nearness = jnp.exp(-((means[:, None] - means) ** 2))
    return pull, 0.5 * (pairs * nearness).sum() / jnp.maximum(pairs.sum(), 1)
