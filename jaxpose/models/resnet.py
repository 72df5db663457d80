"""SimpleBaseline (Xiao et al., 2018): a ResNet under three transposed convolutions."""

import flax.linen as nn
import jax

from jaxpose.models import spatial
from jaxpose.models.base import Outputs, PoseModel
from jaxpose.models.blocks import BasicBlock, Bottleneck, ConvNorm
from jaxpose.models.heads import ClassicDecoder
from jaxpose.models.msbn import Context


def resnet_trunk(
    images: jax.Array,
    width: int,
    stages: tuple[int, ...],
    block: type[Bottleneck | BasicBlock],
    early: Context,
    late: Context,
) -> list[jax.Array]:
    """Within the running module: the outputs of the stem and of each stage."""
    depths = [nn.relu(ConvNorm(width, 7, 2, name="stem_0")(images, early))]
    x = spatial.max_pool(depths[0])
    for index in range(stages[0]):
        x = block(width, name=f"bottleneck_{index}")(x, early)
    depths.append(x)
    for stage, count in enumerate(stages[1:], 2):
        for index in range(count):
            stride = 1 if index else 2
            x = block(width << (stage - 1), stride, name=f"stage_{stage}_{index}")(x, late)
        depths.append(x)
    return depths


class SimpleBaseline(PoseModel):
    width: int = 64
    stages: tuple[int, int, int, int] = (3, 4, 6, 3)  # bottlenecks in each
    decoder_width: int = 256

    @nn.compact
    def __call__(self, images: jax.Array, modality: jax.Array, train: bool = False) -> Outputs:
        early, late = self.contexts(modality, train)
        depths = resnet_trunk(
            images, self.width, self.stages, self.repeated(Bottleneck), early, late
        )
        maps = ClassicDecoder(self.joints, self.decoder_width, 3, name="decoder")(depths[-1], late)
        return Outputs(maps, depths[1], depths[-1], tuple(depths))
