"""The branch that attaches MSBN to a ViT, which has no BatchNorm of its own."""

import flax.linen as nn
import jax

from jaxpose.models.blocks import early_stage
from jaxpose.models.layers import Conv
from jaxpose.models.msbn import Context


class ModalityBranch(nn.Module):
    """HRNet's stem and four bottlenecks under MSBN, projected to one vector per ViT token.

    The projection starts at zero, so that attaching the branch leaves a model's output unchanged.
    """

    width: int
    cells: int  # side of the square of stride-4 features under one token
    token_width: int

    @nn.compact
    def __call__(self, images: jax.Array, grid: tuple[int, int], context: Context) -> jax.Array:
        """[N, H, W, 3] -> [N, *grid, token_width]."""
        size = (4 * self.cells * grid[0], 4 * self.cells * grid[1])
        x = jax.image.resize(images, (len(images), *size, images.shape[-1]), "bilinear")
        _, x = early_stage(x, self.width, 4, context)
        return Conv(
            self.token_width,
            self.cells,
            self.cells,
            padding=0,
            kernel_init=nn.initializers.zeros,
            dtype=context.dtype,
            name="projection",
        )(x)
