"""What the loop asks of any network, and what every pose model takes and gives."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxpose.models.msbn import Context

SCOPES = ("stem", "all")


class Outputs(NamedTuple):
    maps: jax.Array  # [N, h, w, joints]: heatmaps, or their logits under a softmax codec
    style: jax.Array  # [N, ..., C]: the early feature that MAL compares between modalities
    features: jax.Array  # [N, rows, columns, C]: the backbone's output
    depths: tuple[jax.Array, ...]  # features [N, ..., C] from first to last, which LUPI compares
    # Bottom-up models alone have these, at stride 4.
    tags: jax.Array | None = None
    coarse_maps: jax.Array | None = None  # a first guess at `maps`, where those are finer
    layers: jax.Array | None = None  # MHFCL's reflectance and illumination, [N, H, W, 4]


class Network(nn.Module):
    """A subclass has a field `dtype`."""

    convolutional = True  # whether most of its arithmetic is in convolutions

    @nn.nowrap
    def example(self) -> tuple[jax.Array, ...]:
        """Inputs that give each variable its shape."""
        raise NotImplementedError

    @property
    def blocks(self) -> int:
        """How many blocks have a learning rate of their own, and can be frozen."""
        return 0

    @nn.nowrap
    def layer_of(self, path: str) -> int:
        """From 0 at the input to `blocks + 1`, which trains at the full rate."""
        return self.blocks + 1 if path.startswith("decoder/") else 0


def count_operations(model: Network, *inputs: ArrayLike) -> float:
    """In a forward pass, by XLA's count."""
    # In float32, Winograd's convolutions would spare some.
    model = model.clone(dtype=jnp.bfloat16)
    variables = jax.eval_shape(model.init, jax.random.key(0), *inputs)
    lowered = jax.jit(model.apply).trace(variables, *inputs).lower()
    return (lowered.cost_analysis() or lowered.compile().cost_analysis())["flops"]


class PoseModel(Network):
    """A subclass's `__call__(images, modality, train=False)` returns `Outputs`.

    `images` is [N, H, W, 3], normalised, and `modality` is [N], an index into MSBN. The layers
    that make the maps go under the name `decoder`.
    """

    joints: int
    input_size: tuple[int, int] = (256, 192)  # height, width
    modalities: int = 1  # rows of MSBN
    msbn_scope: str = "stem"  # MSBN takes the place of the early BatchNorms, or of `all`
    remat: bool = False  # recompute each block in the backward pass, to save memory
    dtype: DTypeLike = jnp.float32

    bottom_up = False  # whether it finds everyone in an image, not one person in a crop
    reconstruction = False  # whether it stands in for a model that has no public definition
    additions = ()  # top-level parts that start by changing nothing, so a checkpoint may lack them

    @property
    def multiple(self) -> int:
        """What the input's sides must be multiples of."""
        return 32

    @property
    def heatmap_size(self) -> tuple[int, int]:
        return self.input_size[0] // 4, self.input_size[1] // 4

    @property
    def operations(self) -> float:
        """In one crop's forward pass."""
        return count_operations(self, *self.example())

    @nn.nowrap
    def example(self) -> tuple[jax.Array, ...]:
        return jnp.zeros((1, *self.input_size, 3)), jnp.zeros(1, jnp.int32)

    @nn.nowrap
    def contexts(self, modality: jax.Array, train: bool) -> tuple[Context, Context]:
        """For the early stage, and for the layers after it."""
        late = self.modalities if self.msbn_scope == "all" else 1
        return (
            Context(modality, self.modalities, train, self.dtype),
            Context(modality, late, train, self.dtype),
        )

    @nn.nowrap
    def repeated[Block](self, block: type[Block]) -> type[Block]:
        """`block`, under the `remat` setting."""
        return nn.remat(block) if self.remat else block
