"""HigherHRNet (Cheng et al., 2020): bottom-up, with tags at stride 4 and heatmaps at 4 and 2."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxpose.models.blocks import BasicBlock
from jaxpose.models.heads import output_layer, up_block
from jaxpose.models.hrnet import HRNet
from jaxpose.models.msbn import Context


class HigherDecoder(nn.Module):
    joints: int
    depth: int

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> dict[str, jax.Array]:
        coarse = output_layer(x, 2 * self.joints, context, "coarse")
        x = up_block(self, jnp.concatenate([x, coarse], axis=-1), x.shape[-1], context, 0)
        for index in range(self.depth):
            x = BasicBlock(name=f"block_{index}")(x, context)
        heatmaps, tags = jnp.split(coarse, 2, axis=-1)
        maps = output_layer(x, self.joints, context)
        return {"maps": maps, "coarse_maps": heatmaps, "tags": tags}


class HigherHRNet(HRNet):
    input_size: tuple[int, int] = (512, 512)

    bottom_up = True

    @property
    def heatmap_size(self) -> tuple[int, int]:
        return self.input_size[0] // 2, self.input_size[1] // 2

    def decode(self, x: jax.Array, context: Context) -> dict[str, jax.Array]:
        return HigherDecoder(self.joints, self.depth, name="decoder")(x, context)
