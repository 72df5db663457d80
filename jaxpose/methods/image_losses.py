"""Distances between batches of pictures [N, H, W, C], or between their features."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

STYLE_WEIGHTS = (1 / 32, 1 / 16, 1 / 8, 1, 1)
PYRAMID_KERNEL = (0.05, 0.25, 0.4, 0.25, 0.05)
CHARBONNIER = 1e-3


def gram(features: jax.Array) -> jax.Array:
    """[M, C] -> [C, C], uncentred and divided by M."""
    features = features.astype(jnp.float32)
    return jnp.matmul(features.T, features, precision="highest") / len(features)


def mean_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.abs(a.astype(jnp.float32) - b).mean()


def style_distance(ours: Sequence[jax.Array], theirs: Sequence[jax.Array]) -> jax.Array:
    """Between each picture's Gram matrices, divided by C·H·W, at five depths."""
    total = jnp.zeros(())
    for weight, *pair in zip(STYLE_WEIGHTS, ours, theirs, strict=True):
        a, b = (jax.vmap(gram)(jax.lax.collapse(x, 1, 3)) / x.shape[-1] for x in pair)
        total += weight * ((a - b) ** 2).mean()
    return total


def edge_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    """Charbonnier's, between the finest bands of their Laplacian pyramids."""
    difference = a - b  # a band is linear in its picture
    down, across = (_coarsening(side) for side in a.shape[1:3])
    coarse = jnp.einsum("ay,bx,nyxc->nabc", down, across, difference, precision="highest")
    return jnp.sqrt((difference - coarse) ** 2 + CHARBONNIER**2).mean()


def _coarsening(side: int) -> np.ndarray:
    """[side, side]: blur, keep every other pixel, and blur again, with the edges repeated."""
    rows = np.pad(np.eye(side, dtype=np.float32), [(2, 2), (0, 0)], "edge")
    blur = np.lib.stride_tricks.sliding_window_view(rows, 5, axis=0) @ np.float32(PYRAMID_KERNEL)
    return 2 * blur[:, ::2] @ blur[::2]
