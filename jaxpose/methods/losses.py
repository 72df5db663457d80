"""Pose losses. Each takes one person's maps and targets [h, w, K] and gives a loss per joint."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy


def squared_error(heatmaps: jax.Array, targets: jax.Array) -> jax.Array:
    return ((heatmaps - targets) ** 2).mean((0, 1))


def summed_error(heatmaps: jax.Array, targets: jax.Array) -> jax.Array:
    """MHFCL's equation 5. Its other terms would swamp a mean."""
    return ((heatmaps - targets) ** 2).sum((0, 1))


def cross_entropy(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """Of a softmax over the cells, less the target's own entropy, so that the best loss is 0."""
    targets = targets / jnp.maximum(targets.sum((0, 1)), 1e-12)
    log_predicted = jax.nn.log_softmax(logits, axis=(0, 1))
    return (xlogy(targets, targets) - targets * log_predicted).sum((0, 1))


class PoseLoss(NamedTuple):
    per_joint: Callable[[jax.Array, jax.Array], jax.Array]
    softmax: bool
    # Its usual size over the squared error's. Other terms are multiplied by this, so that their
    # weights mean the same under either loss.
    scale: float


POSE_LOSSES = {
    "squared_error": PoseLoss(squared_error, softmax=False, scale=1.0),
    "summed_error": PoseLoss(summed_error, softmax=False, scale=64.0 * 48),
    "cross_entropy": PoseLoss(cross_entropy, softmax=True, scale=1000.0),
}
