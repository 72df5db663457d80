"""Joints to heatmaps and back: UDP (Huang et al., 2020) refined by DARK (Zhang et al., 2020)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True, kw_only=True)
class UdpCodec:
    """Written for one person. Joints are x, y in crop pixels, with centres at integers."""

    input_size: tuple[int, int]  # height, width
    heatmap_size: tuple[int, int]
    sigma: float = 2.0  # in cells
    softmax: bool = False  # whether the model gives logits over the cells, not heatmaps

    @property
    def _cells_per_pixel(self) -> np.ndarray:
        return ((np.array(self.heatmap_size) - 1) / (np.array(self.input_size) - 1))[::-1]

    def encode(self, joints: jax.Array, labelled: jax.Array) -> tuple[jax.Array, jax.Array]:
        """[K, 2] and [K] -> heatmaps [h, w, K] of peak 1, and 0/1 weights [K].

        A joint whose 3-sigma window misses the map has weight 0. Under a softmax so has every joint
        outside the crop, as a distribution over the map could only misplace it.
        """
        centres = joints * self._cells_per_pixel
        profiles = []
        for axis, cells in enumerate(self.heatmap_size[::-1]):
            grid, centre = jnp.arange(cells)[:, None], centres[:, axis]
            window = jnp.abs(grid - jnp.round(centre)) <= 3 * self.sigma
            profiles.append(window * jnp.exp(-((grid - centre) ** 2) / (2 * self.sigma**2)))
            labelled &= (centre >= 0) & (centre <= cells - 1) if self.softmax else window.any(0)
        across, down = profiles
        weights = labelled.astype(jnp.float32)
        return down[:, None] * across * weights, weights

    def heatmaps(self, maps: jax.Array) -> jax.Array:
        """The model's output [h, w, K], on the scale where a perfect prediction peaks at 1."""
        if not self.softmax:
            return maps
        return jax.nn.softmax(maps, axis=(0, 1)) * (2 * np.pi * self.sigma**2)

    def decode(self, heatmaps: jax.Array) -> tuple[jax.Array, jax.Array]:
        """[h, w, K] -> joints [K, 2], and their scores [K] in [0, 1]."""
        cells, peaks = jax.vmap(self._locate, in_axes=2)(heatmaps)
        return cells / self._cells_per_pixel, jnp.clip(peaks, 0, 1)

    def _locate(self, heatmap: jax.Array) -> tuple[jax.Array, jax.Array]:
        row, column = jnp.unravel_index(heatmap.argmax(), heatmap.shape)
        peak = heatmap[row, column]
        down, across = (self._blur(cells) for cells in heatmap.shape)
        blurred = jnp.einsum("ay,yx,bx->ab", down, heatmap, across, precision="highest")
        blurred *= peak / jnp.maximum(blurred.max(), 1e-12)
        near = jax.lax.dynamic_slice(jnp.pad(blurred, 1, mode="edge"), (row, column), (3, 3))
        log = jnp.log(jnp.clip(near, 1e-3, 50))

        dx, dy = (log[1, 2] - log[1, 0]) / 2, (log[2, 1] - log[0, 1]) / 2
        dxx, dyy = log[1, 2] - 2 * log[1, 1] + log[1, 0], log[2, 1] - 2 * log[1, 1] + log[0, 1]
        dxy = (log[2, 2] - log[2, 0] - log[0, 2] + log[0, 0]) / 4
        determinant = dxx * dyy - dxy * dxy
        # Newton's step finds a summit only where the surface curves down, and only nearby.
        summit = (determinant > 1e-9) & (dxx < 0)
        step = jnp.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy]) / jnp.where(
            summit, determinant, 1
        )
        return jnp.stack([column, row]) + summit * jnp.clip(step, -self.sigma, self.sigma), peak

    def _blur(self, cells: int) -> np.ndarray:
        """DARK's Gaussian with a zero border, as a matrix: 11 taps at sigma 2, and 17 at 3."""
        radius = max(round(3 * self.sigma) - 1, 1)
        spread = 0.3 * (radius - 1) + 0.8
        distance = np.abs(np.arange(cells)[:, None] - np.arange(cells))
        return ((distance <= radius) * np.exp(-(distance**2) / (2 * spread**2))).astype(np.float32)


def unmirror(heatmaps: jax.Array, flip: tuple[int, ...]) -> jax.Array:
    """A mirrored crop's heatmaps [..., h, w, K] in the original's frame. UDP needs no shift."""
    return heatmaps[..., ::-1, :][..., np.array(flip)]
