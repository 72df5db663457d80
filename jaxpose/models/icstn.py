"""ICSTN (MAPE, section 3.1): two of CycleGAN's generators that turn a photograph into heat."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpose.models import ops, spatial
from jaxpose.models.base import Network
from jaxpose.models.layers import Conv, instance_norm

_STRIDE = 4

_normal = nn.initializers.normal(0.02)


class Generator(Network):
    """[N, H, W, C] -> float32 logits [N, H, W, features]. The sides are 5 or more."""

    features: int
    width: int = 64
    depth: int = 9
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _, height, width, _ = x.shape
        x = jnp.pad(x, [(0, 0), (0, -height % _STRIDE), (0, -width % _STRIDE), (0, 0)], "reflect")
        x = nn.relu(instance_norm(self._reflected(x, self.width, 7, "stem")))
        for level in range(2):
            down = Conv(
                2 * x.shape[-1], 3, 2, kernel_init=_normal, dtype=self.dtype, name=f"down_{level}"
            )
            x = nn.relu(instance_norm(down(x)))
        for index in range(self.depth):
            y = nn.relu(instance_norm(self._reflected(x, x.shape[-1], 3, f"block_{index}_first")))
            y = instance_norm(self._reflected(y, x.shape[-1], 3, f"block_{index}_second"))
            x = ops.stored(x + y)
        for level in range(2):
            x = nn.relu(instance_norm(_Up(self.dtype, name=f"up_{level}")(x)))
        return self._reflected(x, self.features, 7, "output")[:, :height, :width].astype(
            jnp.float32
        )

    def _reflected(self, x: jax.Array, features: int, size: int, name: str) -> jax.Array:
        conv = Conv(features, size, padding=0, kernel_init=_normal, dtype=self.dtype, name=name)
        return conv(spatial.reflect(x, size // 2))


class _Up(nn.Module):
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        features = x.shape[-1] // 2
        kernel = self.param("kernel", _normal, (3, 3, features, x.shape[-1]))
        y = spatial.conv_up(x, kernel, self.dtype)
        return y + self.param("bias", nn.initializers.zeros, (features,)).astype(y.dtype)


class Icstn(Network):
    """Pictures are in [0, 1]: RGB [N, H, W, 3] in, and [N, H, W, 1] out."""

    heat_levels: int = 3  # with none, it is CSTM alone
    width: int = 64
    cstm_depth: int = 9
    amg_depth: int = 6
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.cstm = Generator(1, self.width, self.cstm_depth, self.dtype)
        self.amg = Generator(1 + self.heat_levels, self.width, self.amg_depth, self.dtype)

    @nn.nowrap
    def example(self) -> tuple[jax.Array, ...]:
        return jnp.zeros((1, 8, 8, 3)), jnp.zeros((1, 8, 8), jnp.uint8)

    def __call__(self, images: jax.Array, levels: jax.Array) -> jax.Array:
        """`levels` is [N, H, W]: 0 for the background, and from 1 for the hottest things down."""
        if not self.heat_levels:
            return self.transfer(images)
        parts = [images * (levels == i + 1)[..., None] for i in range(self.heat_levels)]
        styled = self.transfer(jnp.concatenate([images, *parts]))
        return self.fuse(jnp.concatenate(jnp.split(styled, 1 + len(parts)), axis=-1), levels)

    def transfer(self, images: jax.Array) -> jax.Array:
        return (jnp.tanh(self.cstm(2 * images - 1)) + 1) / 2

    def fuse(self, styled: jax.Array, levels: jax.Array) -> jax.Array:
        """Equation 1. `styled` is CSTM's picture of the whole, then of each level on black."""
        masks = levels[..., None] == jnp.arange(1, 1 + self.heat_levels)
        layers = jnp.concatenate([styled[..., :1], styled[..., 1:] * masks], axis=-1)
        # No softmax: a convex blend could neither darken the background nor brighten a person.
        attention = nn.sigmoid(self.amg(jnp.concatenate([layers, masks], axis=-1)))
        return jnp.minimum((attention * layers).sum(-1, keepdims=True), 1)
