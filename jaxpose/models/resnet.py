"""SimpleBaseline (Xiao et al., 2018): a ResNet under three transposed convolutions."""

import flax.linen as nn
import jax

from jaxpose.models import spatial
from jaxpose.models.base import Outputs, PoseModel
from jaxpose.models.blocks import Bottleneck, ConvNorm
from jaxpose.models.heads import ClassicDecoder


class SimpleBaseline(PoseModel):
    width: int = 64
    stages: tuple[int, int, int, int] = (3, 4, 6, 3)  # bottlenecks in each
    decoder_width: int = 256

    @nn.compact
    def __call__(self, images: jax.Array, modality: jax.Array, train: bool = False) -> Outputs:
        early, late = self.contexts(modality, train)
        depths = [nn.relu(ConvNorm(self.width, 7, 2, name="stem_0")(images, early))]
        x = spatial.max_pool(depths[0])
        block = self.repeated(Bottleneck)
        for index in range(self.stages[0]):
            x = block(self.width, name=f"bottleneck_{index}")(x, early)
        depths.append(x)
        for stage, count in enumerate(self.stages[1:], 2):
            for index in range(count):
                width, stride = self.width << (stage - 1), 1 if index else 2
                x = block(width, stride, name=f"stage_{stage}_{index}")(x, late)
            depths.append(x)
        maps = ClassicDecoder(self.joints, self.decoder_width, 3, name="decoder")(x, late)
        return Outputs(maps, depths[1], x, tuple(depths))
