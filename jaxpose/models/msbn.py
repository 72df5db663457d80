"""Modality-specific BatchNorm, and the branch that attaches it to a ViT (MAPE, section 3.2)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpose.models.layers import Conv


class ModalityBatchNorm(nn.Module):
    """One BatchNorm per modality in one program; with one modality, plain BatchNorm.

    Scale, bias and the running statistics are [modalities, C]. Under a sharded `jit` the sums over
    examples span the global batch.
    """

    modalities: int = 1
    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(
        self, x: jax.Array, modality: jax.Array | None = None, *, train: bool
    ) -> jax.Array:
        """`x` is [N, H, W, C]; `modality` is [N] and must be in range, as JAX does not check."""
        shape = (self.modalities, x.shape[-1])
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        if modality is None or self.modalities == 1:
            modality = jnp.zeros(len(x), jnp.int32)
        member = jax.nn.one_hot(modality, self.modalities)[:, :, None]  # [N, modalities, 1]
        wide = x.astype(jnp.float32)

        mean, var = running_mean.value, running_var.value
        if train:
            count = member.sum(0)
            # An absent modality would divide by zero, and the NaN would reach the gradients.
            weight = member / jnp.maximum(count, 1)
            mean = (weight * wide.mean((1, 2))[:, None]).sum(0)
            square = (weight * (wide * wide).mean((1, 2))[:, None]).sum(0)
            var = jnp.maximum(square - mean * mean, 0)
            if not self.is_initializing():
                step = jnp.where(count > 0, 1 - self.momentum, 0)
                running_mean.value += step * (mean - running_mean.value)
                running_var.value += step * (var - running_var.value)

        gain = scale * jax.lax.rsqrt(var + self.epsilon)
        gain, shift = ((member * row).sum(1)[:, None, None] for row in (gain, bias - mean * gain))
        return (wide * gain + shift).astype(x.dtype)


class ConvNorm(nn.Module):
    """A bias-free convolution and its BatchNorm."""

    features: int
    size: int
    stride: int = 1
    modalities: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, modality: jax.Array, train: bool) -> jax.Array:
        x = Conv(
            self.features, self.size, self.stride, use_bias=False, dtype=self.dtype, name="conv"
        )(x)
        return ModalityBatchNorm(self.modalities, name="norm")(x, modality, train=train)


class Bottleneck(nn.Module):
    """ResNet's block; it gives `4 * width` channels."""

    width: int
    modalities: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, modality: jax.Array, train: bool) -> jax.Array:
        layer = partial(ConvNorm, modalities=self.modalities, dtype=self.dtype)
        y = nn.relu(layer(self.width, 1, name="reduce")(x, modality, train))
        y = nn.relu(layer(self.width, 3, name="mix")(y, modality, train))
        y = layer(4 * self.width, 1, name="expand")(y, modality, train)
        if x.shape != y.shape:
            x = layer(4 * self.width, 1, name="shortcut")(x, modality, train)
        return nn.relu(x + y)


class ModalityBranch(nn.Module):
    """HRNet's stem and four bottlenecks under MSBN, projected to one vector per ViT token.

    The projection starts at zero, so that attaching the branch leaves a model's output unchanged.
    """

    width: int
    cells: int  # side of the square of stride-4 features under one token
    token_width: int
    modalities: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, images: jax.Array, modality: jax.Array, grid: tuple[int, int], train: bool
    ) -> jax.Array:
        """[N, H, W, 3] -> [N, *grid, token_width]."""
        size = (4 * self.cells * grid[0], 4 * self.cells * grid[1])
        x = jax.image.resize(images, (len(images), *size, images.shape[-1]), "bilinear")
        for index in range(2):
            stem = ConvNorm(self.width, 3, 2, self.modalities, self.dtype, name=f"stem_{index}")
            x = nn.relu(stem(x, modality, train))
        for index in range(4):
            block = Bottleneck(self.width, self.modalities, self.dtype, name=f"bottleneck_{index}")
            x = block(x, modality, train)
        return Conv(
            self.token_width,
            self.cells,
            self.cells,
            padding=0,
            kernel_init=nn.initializers.zeros,
            dtype=self.dtype,
            name="projection",
        )(x)
