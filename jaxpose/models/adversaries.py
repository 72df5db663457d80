"""Networks that train against a model, and are no part of it."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpose.models import spatial
from jaxpose.models.layers import Conv, Dense, instance_norm

_DISCRIMINATOR_LEVELS = 5
_MIXER_WIDTHS = (1, 2, 4, 8, 8, 8)

_normal = nn.initializers.normal(0.02)


def _halving(features: int, dtype: DTypeLike, name: str) -> Conv:
    return Conv(features, 4, 2, 1, kernel_init=_normal, dtype=dtype, name=name)


def _pad(x: jax.Array, rows: int, columns: int) -> jax.Array:
    return jnp.pad(x, [(0, 0), (0, rows), (0, columns), (0, 0)])


class FeatureDiscriminator(nn.Module):
    """DANN's: features [N, rows, columns, C] -> a logit [N, 1] that the modality is infrared."""

    width: int = 1024
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32).mean((1, 2))
        for index in range(2):
            x = nn.relu(Dense(self.width, self.dtype, name=f"hidden_{index}")(x))
        return Dense(1, self.dtype, name="output")(x).astype(jnp.float32)


class MapDiscriminator(nn.Module):
    """AdvEnt's: maps [N, h, w, C] -> logits [N, patches] that the modality is infrared."""

    width: int = 64
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = _pad(x, *(max(2**_DISCRIMINATOR_LEVELS - side, 0) for side in x.shape[1:3]))
        for level in range(_DISCRIMINATOR_LEVELS - 1):
            x = nn.leaky_relu(_halving(self.width << level, self.dtype, f"hidden_{level}")(x), 0.2)
        return _halving(1, self.dtype, "output")(x).astype(jnp.float32).reshape(len(x), -1)


class PatchDiscriminator(nn.Module):
    """CycleGAN's PatchGAN: pictures [N, H, W, C] -> a verdict [N, h, w, 1] on each 70x70 patch."""

    width: int = 64
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        conv = partial(Conv, size=4, padding=1, kernel_init=_normal, dtype=self.dtype)
        for level, stride in enumerate((2, 2, 2, 1)):
            x = conv(self.width << level, stride=stride, name=f"hidden_{level}")(x)
            x = nn.leaky_relu(instance_norm(x) if level else x, 0.2)
        return conv(1, name="output")(x).astype(jnp.float32)


class Mixer(nn.Module):
    """AdvMix's U-Net: views [N, H, W, V, 3] -> shares [N, H, W, V] that sum to 1 at each pixel."""

    width: int = 64
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, views: jax.Array) -> jax.Array:
        n, height, width, count, _ = views.shape
        unit, innermost = 2 ** len(_MIXER_WIDTHS), len(_MIXER_WIDTHS) - 1
        x, skips = _pad(views.reshape(n, height, width, -1), -height % unit, -width % unit), []
        for level, share in enumerate(_MIXER_WIDTHS):
            down = _halving(share * self.width, self.dtype, f"down_{level}")
            x = down(nn.leaky_relu(x, 0.2) if level else x)
            skips.append(x := instance_norm(x) if 0 < level < innermost else x)
        for level in range(innermost, -1, -1):
            features = skips[level - 1].shape[-1] if level else count
            kernel = self.param(f"up_{level}", _normal, (4, 4, features, x.shape[-1]))
            x = spatial.conv_up(nn.relu(x), kernel, self.dtype)
            if level:
                x = jnp.concatenate([skips[level - 1], instance_norm(x)], axis=-1)
        logits = x[:, :height, :width] + self.param("bias", nn.initializers.zeros, (count,))
        return jax.nn.softmax(logits)
