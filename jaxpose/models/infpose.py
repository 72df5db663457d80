"""A reconstruction of InfPose, which has no public definition: a bottom-up MobileNetV2."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxpose.models import spatial
from jaxpose.models.base import Outputs, PoseModel
from jaxpose.models.blocks import ConvNorm
from jaxpose.models.heads import output_layer
from jaxpose.models.msbn import Context

# Width, count and first stride of each run of blocks, at the full width.
_RUNS = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_DECODER_WIDTHS = (128, 96, 64)
_FULL_WIDTH = 32
_EARLY_BLOCKS = 4


class InvertedResidual(nn.Module):
    features: int
    stride: int
    expansion: int

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        y, hidden = x, self.expansion * x.shape[-1]
        if self.expansion > 1:
            y = nn.relu6(ConvNorm(hidden, 1, name="expand")(y, context))
        y = nn.relu6(ConvNorm(hidden, 3, self.stride, depthwise=True, name="mix")(y, context))
        y = ConvNorm(self.features, 1, name="reduce")(y, context)
        return x + y if x.shape == y.shape else y


class SkipDecoder(nn.Module):
    features: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, skips: list[jax.Array], context: Context) -> jax.Array:
        for index, (width, skip) in enumerate(zip(self.widths, skips, strict=True)):
            x = jnp.concatenate([spatial.bilinear(x, 2), skip], axis=-1)
            x = nn.relu(ConvNorm(x.shape[-1], 3, depthwise=True, name=f"mix_{index}")(x, context))
            x = nn.relu(ConvNorm(width, 1, name=f"reduce_{index}")(x, context))
        return output_layer(x, self.features, context)


class InfPose(PoseModel):
    input_size: tuple[int, int] = (512, 512)
    width: int = _FULL_WIDTH  # of the stem; every other width is in proportion

    bottom_up = True
    reconstruction = True

    @nn.compact
    def __call__(self, images: jax.Array, modality: jax.Array, train: bool = False) -> Outputs:
        early, late = self.contexts(modality, train)
        x = nn.relu6(ConvNorm(self.width, 3, 2, name="stem_0")(images, early))
        plan = [(width, 1 if i else stride) for width, count, stride in _RUNS for i in range(count)]
        outputs = []
        for index, (width, stride) in enumerate(plan):
            block = self.repeated(InvertedResidual)(
                self._scaled(width), stride, 6 if index else 1, name=f"block_{index}"
            )
            outputs.append(x := block(x, early if index < _EARLY_BLOCKS else late))
        depths = list({y.shape[1]: y for y in outputs}.values())  # the last at each resolution
        widths = tuple(map(self._scaled, _DECODER_WIDTHS))
        decoded = SkipDecoder(2 * self.joints, widths, name="decoder")(x, depths[3:0:-1], late)
        maps, tags = jnp.split(decoded, 2, axis=-1)
        return Outputs(maps, outputs[_EARLY_BLOCKS - 1], x, tuple(depths), tags)

    def _scaled(self, width: int) -> int:
        return max(width * self.width // _FULL_WIDTH, 1)
