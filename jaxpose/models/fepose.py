"""A reconstruction of FEPose, which has no public definition: ViTPose with one more layer."""

import flax.linen as nn
import jax

from jaxpose.models import ops
from jaxpose.models.blocks import ConvNorm
from jaxpose.models.layers import Conv, Dense
from jaxpose.models.msbn import Context
from jaxpose.models.vitpose import ViTPose

_REDUCTION = 16


class FeatureEnhancement(nn.Module):
    """A residual depthwise convolution with squeeze-and-excitation. It starts as the identity."""

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        width, dtype = x.shape[-1], context.dtype
        y = ops.gelu(ConvNorm(width, 3, depthwise=True, name="mix")(x, context))
        gate = nn.relu(Dense(max(width // _REDUCTION, 1), dtype, name="squeeze")(y.mean((1, 2))))
        y *= nn.sigmoid(Dense(width, dtype, name="excite")(gate))[:, None, None]
        return x + Conv(width, 1, kernel_init=nn.initializers.zeros, dtype=dtype, name="output")(y)


class FEPose(ViTPose):
    reconstruction = True
    additions = (*ViTPose.additions, "enhancement")

    def enhance(self, features: jax.Array, context: Context) -> jax.Array:
        return FeatureEnhancement(name="enhancement")(features, context)
