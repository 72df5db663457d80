"""Flax layers over the tuned arithmetic in `ops`. Parameters are float32 at any `dtype`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpose.models import ops, spatial

_zeros = nn.initializers.zeros


class Dense(nn.Module):
    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.normal(0.02), (x.shape[-1], self.features))
        return ops.dense(x, kernel, self.dtype, self.param("bias", _zeros, (self.features,)))


class Conv(nn.Module):
    """Padded by `size // 2` on every side, as in PyTorch models, unless `padding` is given."""

    features: int
    size: int
    stride: int = 1
    padding: int | None = None
    use_bias: bool = True
    depthwise: bool = False
    kernel_init: nn.initializers.Initializer = nn.initializers.variance_scaling(
        2.0, "fan_in", "normal"
    )
    bias_init: nn.initializers.Initializer = _zeros
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, 1 if self.depthwise else x.shape[-1], self.features)
        padding = self.size // 2 if self.padding is None else self.padding
        kernel = self.param("kernel", self.kernel_init, shape)
        convolve = spatial.depthwise_conv if self.depthwise else spatial.conv
        y = convolve(x, kernel, self.stride, padding, self.dtype)
        if self.use_bias:
            y += self.param("bias", self.bias_init, (self.features,)).astype(y.dtype)
        return y


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", _zeros, x.shape[-1:])
        return ops.layer_norm(x.astype(jnp.float32), scale, bias, self.epsilon)


def instance_norm(x: jax.Array) -> jax.Array:
    """Over each picture's pixels, with no weights."""
    return jax.nn.standardize(x.astype(jnp.float32), axis=(1, 2), epsilon=1e-5)
