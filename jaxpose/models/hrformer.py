"""HRFormer (Yuan et al., 2021): HRNet's frame around attention in local windows."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxpose.models import ops, spatial
from jaxpose.models.blocks import ConvNorm
from jaxpose.models.hrnet import HRNet
from jaxpose.models.layers import Dense, LayerNorm
from jaxpose.models.msbn import Context

WINDOW = 7


def _relative_positions() -> np.ndarray:
    """[queries, keys]: each pair's row in the table of biases."""
    y, x = np.divmod(np.arange(WINDOW**2), WINDOW)
    down, across = (axis[:, None] - axis + WINDOW - 1 for axis in (y, x))
    return (2 * WINDOW - 1) * down + across


class WindowBlock(nn.Module):
    heads: int
    drop_path: float

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        drop = nn.Dropout(self.drop_path, (1, 2, 3), deterministic=not context.train)
        x = x + drop(self._attend(LayerNorm(1e-6, name="attention_norm")(x), context))
        y, width = LayerNorm(1e-6, name="mlp_norm")(x), x.shape[-1]
        for layer in (
            ConvNorm(4 * width, 1, use_bias=True, name="mlp_hidden"),
            ConvNorm(4 * width, 3, depthwise=True, use_bias=True, name="mlp_mix"),
            ConvNorm(width, 1, use_bias=True, name="mlp_output"),
        ):
            y = ops.gelu(layer(y, context))
        return x + drop(y)

    def _attend(self, x: jax.Array, context: Context) -> jax.Array:
        n, height, width, channels = x.shape
        # As published, the padding takes part in the attention.
        down, across = -height % WINDOW, -width % WINDOW
        top, left = down // 2, across // 2
        x = jnp.pad(x, [(0, 0), (top, down - top), (left, across - left), (0, 0)])
        tiles = x.reshape(n, -1, WINDOW, x.shape[2] // WINDOW, WINDOW, channels).swapaxes(2, 3)
        query, key, value = (
            Dense(channels, context.dtype, name=name)(tiles).reshape(
                -1, WINDOW**2, self.heads, channels // self.heads
            )
            for name in ("query", "key", "value")
        )
        table = self.param(
            "positions", nn.initializers.normal(0.02), ((2 * WINDOW - 1) ** 2, self.heads)
        )
        y = ops.biased_attention(query, key, value, table.T[:, _relative_positions()])
        y = y.reshape(tiles.shape).swapaxes(2, 3).reshape(x.shape)
        y = y[:, top : top + height, left : left + width]
        return Dense(channels, context.dtype, name="attention_output")(y)


class HRFormer(HRNet):
    width: int = 78
    stages: tuple[int, int, int] = (1, 4, 2)
    depth: int = 2
    heads: int = 2  # of the finest branch; each next one has twice as many
    drop_path: float = 0.0

    bottlenecks = 2

    def block(self, level: int, position: int, name: str) -> nn.Module:
        drop_path = self.drop_path * position / (sum(self.stages) * self.depth - 1)
        return self.repeated(WindowBlock)(self.heads << level, drop_path, name=name)

    def enlarge(self, x: jax.Array, factor: int) -> jax.Array:
        return spatial.bilinear(x, factor)

    def halve(self, x: jax.Array, features: int, context: Context, name: str) -> jax.Array:
        x = ConvNorm(x.shape[-1], 3, 2, depthwise=True, name=name)(x, context)
        return ConvNorm(features, 1, name=f"{name}_mix")(x, context)
