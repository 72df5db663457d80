"""ImageNet networks whose features measure style. Each gives five, from fine to coarse."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpose.imagenet import IMAGENET_MEAN, IMAGENET_STD
from jaxpose.models.base import Network
from jaxpose.models.blocks import BasicBlock, Bottleneck
from jaxpose.models.layers import Conv
from jaxpose.models.msbn import Context
from jaxpose.models.resnet import resnet_trunk

_VGG_STAGES = (2, 2, 4, 4, 1)  # convolutions up to the last one that is read


class StyleNetwork(Network):
    width: int = 64
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def example(self) -> tuple[jax.Array, ...]:
        return (jnp.zeros((1, 32, 32, 3)),)

    @nn.compact
    def __call__(self, images: jax.Array) -> list[jax.Array]:
        """`images` is [N, H, W, 1 or 3], in [0, 1]."""
        return self.features((images - jnp.array(self.mean)) / jnp.array(self.std))

    def features(self, x: jax.Array) -> list[jax.Array]:
        raise NotImplementedError


class Vgg19(StyleNetwork):
    """From relu1_1 to relu5_1. The layers are numbered as in torchvision."""

    def features(self, x: jax.Array) -> list[jax.Array]:
        firsts, number = [], 0
        for stage, count in enumerate(_VGG_STAGES):
            if stage:
                n, rows, columns = len(x), x.shape[1] // 2, x.shape[2] // 2
                x = x[:, : 2 * rows, : 2 * columns].reshape(n, rows, 2, columns, 2, -1).max((2, 4))
                number += 1
            for index in range(count):
                conv = Conv(self.width << min(stage, 3), 3, dtype=self.dtype, name=f"conv_{number}")
                x, number = nn.relu(conv(x)), number + 2
                firsts += [] if index else [x]
        return firsts


class StyleResNet(StyleNetwork):
    """The stem and the four stages."""

    stages: tuple[int, ...] = (3, 4, 6, 3)
    bottlenecks: bool = True

    def features(self, x: jax.Array) -> list[jax.Array]:
        context, block = Context.frozen(self.dtype), Bottleneck if self.bottlenecks else BasicBlock
        return resnet_trunk(x, self.width, self.stages, block, context, context)
