"""The convolutional blocks that the backbones share."""

import flax.linen as nn
import jax

from jaxpose.models import ops
from jaxpose.models.layers import Conv
from jaxpose.models.msbn import Context


class ConvNorm(nn.Module):
    """A convolution and its BatchNorm."""

    features: int
    size: int
    stride: int = 1
    depthwise: bool = False
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        conv = Conv(
            self.features,
            self.size,
            self.stride,
            use_bias=self.use_bias,
            depthwise=self.depthwise,
            dtype=context.dtype,
            name="conv",
        )
        return context.norm(conv(x), "norm")


class BasicBlock(nn.Module):
    width: int = 0  # the input's, unless it is given
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        width = self.width or x.shape[-1]
        y = nn.relu(ConvNorm(width, 3, self.stride, name="first")(x, context))
        return _joined(x, ConvNorm(width, 3, name="second")(y, context), self.stride, context)


class Bottleneck(nn.Module):
    """ResNet's block; it gives `4 * width` channels."""

    width: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        y = nn.relu(ConvNorm(self.width, 1, name="reduce")(x, context))
        y = nn.relu(ConvNorm(self.width, 3, self.stride, name="mix")(y, context))
        y = ConvNorm(4 * self.width, 1, name="expand")(y, context)
        return _joined(x, y, self.stride, context)


def _joined(x: jax.Array, y: jax.Array, stride: int, context: Context) -> jax.Array:
    if x.shape != y.shape:
        x = ConvNorm(y.shape[-1], 1, stride, name="shortcut")(x, context)
    return ops.stored(nn.relu(x + y))


def early_stage(
    x: jax.Array, width: int, bottlenecks: int, context: Context
) -> tuple[jax.Array, jax.Array]:
    """HRNet's stem and bottlenecks, within the running module: both outputs, at stride 4."""
    for index in range(2):
        x = nn.relu(ConvNorm(width, 3, 2, name=f"stem_{index}")(x, context))
    stem = x
    for index in range(bottlenecks):
        x = Bottleneck(width, name=f"bottleneck_{index}")(x, context)
    return stem, x
