"""DETR (Carion et al., 2020), for inference: the things in an image, as boxes with classes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxpose.models import ops
from jaxpose.models.base import Network
from jaxpose.models.blocks import Bottleneck
from jaxpose.models.layers import Conv, Dense, LayerNorm
from jaxpose.models.msbn import Context
from jaxpose.models.resnet import resnet_trunk


def sine_positions(rows: int, columns: int, width: int) -> np.ndarray:
    """[rows * columns, width]: waves down the image, then waves across it."""
    periods = 10_000 ** np.linspace(0, 1, width // 4, endpoint=False)
    places = (np.indices((rows, columns)).reshape(2, -1).T + 1) / [rows, columns]
    phases = 2 * np.pi * places[..., None] / periods
    return np.float32(np.stack([np.sin(phases), np.cos(phases)], -1).reshape(-1, width))


class _Attention(nn.Module):
    """With its residual and the normalisation after it."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, x: jax.Array, places: jax.Array, source: jax.Array, source_places: jax.Array
    ) -> jax.Array:
        inputs = {"query": x + places, "key": source + source_places, "value": source}
        query, key, value = (
            Dense(x.shape[-1], self.dtype, name=name)(y).reshape(*y.shape[:2], self.heads, -1)
            for name, y in inputs.items()
        )
        y = ops.attention(query, key, value, self.dtype).reshape(x.shape)
        return LayerNorm(1e-5, name="norm")(x + Dense(x.shape[-1], self.dtype, name="output")(y))


class Detr(Network):
    classes: int = 91  # COCO's category ids
    queries: int = 100
    width: int = 256
    depth: int = 6
    heads: int = 8
    hidden: int = 2048
    stem_width: int = 64
    stages: tuple[int, ...] = (3, 4, 6, 3)
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def example(self) -> tuple[jax.Array, ...]:
        return (jnp.zeros((1, 32, 32, 3)),)

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Logits [N, Q, classes + 1], the last for nothing; and boxes [N, Q, 4].

        A box is a centre and a size, as shares of the image. `images` is normalised.
        """
        context = Context.frozen(self.dtype)
        x = resnet_trunk(images, self.stem_width, self.stages, Bottleneck, context, context)[-1]
        places = jnp.asarray(sine_positions(*x.shape[1:3], self.width))
        memory = Conv(self.width, 1, dtype=self.dtype, name="projection")(x).astype(jnp.float32)
        memory = memory.reshape(len(x), -1, self.width)
        for name in (f"encoder_{index}" for index in range(self.depth)):
            attend = _Attention(self.heads, self.dtype, name=f"{name}_self")
            memory = self._mlp(attend(memory, places, memory, places), name)

        slots = self.param("positions", nn.initializers.normal(1), (self.queries, self.width))
        x = jnp.zeros((len(x), *slots.shape))
        for name in (f"decoder_{index}" for index in range(self.depth)):
            x = _Attention(self.heads, self.dtype, name=f"{name}_self")(x, slots, x, slots)
            x = _Attention(self.heads, self.dtype, name=f"{name}_cross")(x, slots, memory, places)
            x = self._mlp(x, name)
        x = boxes = LayerNorm(1e-5, name="norm")(x)
        for index in range(2):
            boxes = nn.relu(Dense(self.width, name=f"box_{index}")(boxes))
        logits = Dense(self.classes + 1, name="classifier")(x)
        return logits, nn.sigmoid(Dense(4, name="box_2")(boxes))

    def _mlp(self, x: jax.Array, name: str) -> jax.Array:
        y = nn.relu(Dense(self.hidden, self.dtype, name=f"{name}_hidden")(x))
        y = Dense(self.width, self.dtype, name=f"{name}_output")(y)
        return LayerNorm(1e-5, name=f"{name}_norm")(x + y)
