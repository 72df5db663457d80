"""Modality-specific BatchNorm (MAPE, section 3.2)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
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


class Context(struct.PyTreeNode):
    """What a layer needs to know beside its input."""

    modality: jax.Array  # [N]
    modalities: int = struct.field(pytree_node=False)  # 1 gives plain BatchNorm
    train: bool = struct.field(pytree_node=False)
    dtype: DTypeLike = struct.field(pytree_node=False)

    def norm(self, x: jax.Array, name: str) -> jax.Array:
        """A BatchNorm within the module that is running."""
        return ModalityBatchNorm(self.modalities, name=name)(x, self.modality, train=self.train)
