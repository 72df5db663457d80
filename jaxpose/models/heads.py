"""Decoders: features [N, rows, columns, C] to float32 maps [N, h, w, joints]."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxpose.models import ops, spatial
from jaxpose.models.layers import Conv, Dense, LayerNorm
from jaxpose.models.msbn import Context

UPSAMPLING = 4

_small = nn.initializers.normal(0.001)


def up_block(owner: nn.Module, x: jax.Array, width: int, context: Context, index: int) -> jax.Array:
    """A transposed convolution to twice the size, with BatchNorm and ReLU, within `owner`."""
    kernel = owner.param(f"up_{index}", _small, (4, 4, width, x.shape[-1]))
    return nn.relu(context.norm(spatial.conv_up(x, kernel, context.dtype), f"norm_{index}"))


def output_layer(x: jax.Array, features: int, context: Context, name: str = "output") -> jax.Array:
    conv = Conv(features, 1, kernel_init=_small, dtype=context.dtype, name=name)
    return conv(x).astype(jnp.float32)


class PointwiseDecoder(nn.Module):
    """A 1x1 convolution, for features that are at stride 4 already."""

    joints: int

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        return output_layer(x, self.joints, context)


class ClassicDecoder(nn.Module):
    """Up-blocks, then a 1x1 convolution."""

    joints: int
    width: int = 256
    doublings: int = 2

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        for index in range(self.doublings):
            x = up_block(self, x, self.width, context, index)
        return output_layer(x, self.joints, context)


class SimpleDecoder(nn.Module):
    """ReLU, bilinear upsampling, then a 3x3 convolution."""

    joints: int

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        n, rows, columns, channels = x.shape
        height, width = UPSAMPLING * rows, UPSAMPLING * columns
        kernel = self.param("kernel", _small, (3, 3, channels, self.joints))
        bias = self.param("bias", nn.initializers.zeros, (self.joints,))
        # Mixing channels commutes with upsampling, and costs a sixteenth when it comes first.
        by_tap = kernel.transpose(2, 0, 1, 3).reshape(channels, -1)
        taps = ops.dense(nn.relu(x), by_tap, context.dtype).astype(jnp.float32)
        taps = spatial.bilinear(taps, UPSAMPLING)
        taps = jnp.pad(taps, [(0, 0), (1, 1), (1, 1), (0, 0)])
        taps = taps.reshape(n, height + 2, width + 2, 3, 3, self.joints)
        return sum(
            (taps[:, i : i + height, j : j + width, i, j] for i in range(3) for j in range(3)), bias
        )


class Tilt(nn.Module):
    """Adds a slope to each joint's logits, read from the person as a whole. Not part of ViTPose.

    Which of two wrists is the left one depends on its place times the way that the person faces.
    Convolutions take thousands of steps to find that product; here it is one linear layer.
    """

    pools: int = 4

    @nn.compact
    def __call__(self, logits: jax.Array, tokens: jax.Array) -> jax.Array:
        """[N, h, w, K] and the encoder's tokens [N, T, C] -> [N, h, w, K]."""
        n, height, width, joints = logits.shape
        tokens = LayerNorm(1e-6, name="norm")(tokens)
        # The factors keep both layers steady at the decoder's high learning rate.
        attention = jax.nn.softmax(0.3 * Dense(self.pools, name="attention")(tokens), axis=1)
        pooled = jnp.einsum("ntp,ntc->npc", attention, tokens).reshape(n, 1, 1, -1)
        across, down = jnp.split(0.5 * Dense(2 * joints, name="slopes")(pooled), 2, axis=-1)
        x, y = jnp.linspace(-1, 1, width)[:, None], jnp.linspace(-1, 1, height)[:, None, None]
        return logits + across * x + down * y
