"""Modality-specific BatchNorm (MAPE, section 3.2)."""

from functools import partial
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import DTypeLike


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
        running = running_mean.value, running_var.value
        y, running = _normalize(
            x, modality, scale, bias, running, train, self.momentum, self.epsilon
        )
        if train and not self.is_initializing():
            running_mean.value, running_var.value = running
        return y


@partial(jax.jit, static_argnums=(5, 6, 7))  # so that layers of one shape are traced once
def _normalize(
    x: jax.Array,
    modality: jax.Array | None,
    scale: jax.Array,
    bias: jax.Array,
    running: tuple[jax.Array, jax.Array],
    train: bool,
    momentum: float,
    epsilon: float,
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """The output, and the running mean and variance after this batch."""
    shared = modality is None or len(scale) == 1
    # Where all examples share a row, they count as one.
    member = jax.nn.one_hot(np.zeros(1, int) if shared else modality, len(scale))[:, :, None]
    wide, axes = x.astype(jnp.float32), (0, 1, 2) if shared else (1, 2)
    mean, var = running
    if train:
        count = member.sum(0)
        # An absent modality would divide by zero, and the NaN would reach the gradients.
        weight = member / jnp.maximum(count, 1)
        mean, square = (
            (weight * y.mean(axes).reshape(len(member), 1, -1)).sum(0) for y in (wide, wide * wide)
        )
        var = jnp.maximum(square - mean * mean, 0)
        step = jnp.where(count > 0, 1 - momentum, 0)
        running = running[0] + step * (mean - running[0]), running[1] + step * (var - running[1])
    gain = scale * jax.lax.rsqrt(var + epsilon)
    gain, shift = ((member * row).sum(1)[:, None, None] for row in (gain, bias - mean * gain))
    return (wide * gain + shift).astype(x.dtype), running


class Context(struct.PyTreeNode):
    """What a layer needs to know beside its input."""

    modality: jax.Array  # [N]
    modalities: int = struct.field(pytree_node=False)  # 1 gives plain BatchNorm
    train: bool = struct.field(pytree_node=False)
    dtype: DTypeLike = struct.field(pytree_node=False)

    @classmethod
    def frozen(cls, dtype: DTypeLike) -> Self:
        """For a pretrained network that knows no modalities, and keeps its statistics."""
        return cls(jnp.zeros(1, jnp.int32), 1, False, dtype)

    def norm(self, x: jax.Array, name: str) -> jax.Array:
        """A BatchNorm within the module that is running."""
        return ModalityBatchNorm(self.modalities, name=name)(x, self.modality, train=self.train)
