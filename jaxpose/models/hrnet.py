"""HRNet (Sun et al., 2019): branches at four resolutions that keep exchanging features."""

import flax.linen as nn
import jax

from jaxpose.models import ops, spatial
from jaxpose.models.base import Outputs, PoseModel
from jaxpose.models.blocks import BasicBlock, ConvNorm, early_stage
from jaxpose.models.heads import PointwiseDecoder
from jaxpose.models.msbn import Context


class HRNet(PoseModel):
    width: int = 32  # of the finest branch; each next one has twice as much
    stem_width: int = 64
    stages: tuple[int, int, int] = (1, 4, 3)  # modules with two, three and four branches
    depth: int = 4  # blocks per branch and module

    bottlenecks = 4

    @nn.compact
    def __call__(self, images: jax.Array, modality: jax.Array, train: bool = False) -> Outputs:
        early, late = self.contexts(modality, train)
        stem, style = early_stage(images, self.stem_width, self.bottlenecks, early)
        branches = [nn.relu(ConvNorm(self.width, 3, name="transition_0")(style, late))]
        depths, blocks_done = [stem, style], 0
        for newest, modules in enumerate(self.stages, 1):
            transition = ConvNorm(self.width << newest, 3, 2, name=f"transition_{newest}")
            branches.append(nn.relu(transition(style if newest == 1 else branches[-1], late)))
            for module in range(modules):
                name = f"stage_{newest + 1}_{module}"
                for index in range(self.depth):
                    branches = [
                        self.block(level, blocks_done, f"{name}_branch_{level}_{index}")(x, late)
                        for level, x in enumerate(branches)
                    ]
                    blocks_done += 1
                last = (newest, module + 1) == (len(self.stages), modules)
                branches = [
                    self._fuse(branches, level, late, f"{name}_fuse")
                    for level in range(1 if last else len(branches))
                ]
            depths.append(branches[0])
        maps = self.decode(branches[0], late)
        return Outputs(style=style, features=branches[0], depths=tuple(depths), **maps)

    def _fuse(self, branches: list[jax.Array], to: int, context: Context, name: str) -> jax.Array:
        total, width = branches[to], self.width << to
        for level, x in enumerate(branches):
            if level > to:
                x = ConvNorm(width, 1, name=f"{name}_{to}_{level}")(x, context)
                total += self.enlarge(x, 1 << (level - to))
            elif level < to:
                for step in range(to - level):
                    last = level + step + 1 == to
                    features = width if last else x.shape[-1]
                    x = self.halve(x, features, context, f"{name}_{to}_{level}_{step}")
                    x = x if last else nn.relu(x)
                total += x
        return ops.stored(nn.relu(total))

    # What HRFormer and HigherHRNet do differently.

    def block(self, level: int, position: int, name: str) -> nn.Module:
        return self.repeated(BasicBlock)(name=name)

    def enlarge(self, x: jax.Array, factor: int) -> jax.Array:
        return spatial.repeat_pixels(x, factor)

    def halve(self, x: jax.Array, features: int, context: Context, name: str) -> jax.Array:
        return ConvNorm(features, 3, 2, name=name)(x, context)

    def decode(self, x: jax.Array, context: Context) -> dict[str, jax.Array]:
        return {"maps": PointwiseDecoder(self.joints, name="decoder")(x, context)}
