"""ICSTN's two stages. A batch holds aligned pictures in [0, 1]: `visible` [N, H, W, 3], `infrared`
[N, H, W, 1] and, for the second stage, `levels` [N, H, W].
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxpose.methods.base import ADVERSARY, Batch, Extras, Method, Metrics
from jaxpose.methods.image_losses import edge_distance, mean_distance, style_distance
from jaxpose.modalities import INFRARED, MODALITIES, VISIBLE
from jaxpose.models.adversaries import PatchDiscriminator
from jaxpose.models.icstn import Generator, Icstn
from jaxpose.models.style import StyleNetwork
from jaxpose.models.variables import Variables, flatten, nest, of_model, shapes, under, within

STYLE, REVERSE, POOL = "style", "reverse", "pool"  # prefixes of variables

_CHANNELS = {VISIBLE: 3, INFRARED: 1}
_CONTENT = 3  # which of the style network's features stands for content: relu4_1

_fixed = jax.lax.stop_gradient


@dataclass(frozen=True, kw_only=True)
class WarmUp(Method):
    """Not in the paper: CSTM fitted to the paired pictures, at a sixth of the cost of a step."""

    def trains(self, name: str) -> bool:
        return name.startswith("params/cstm/")

    def __call__(
        self, variables: Variables, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, Extras]:
        fake: Any = self.model.apply(nest(variables), batch[VISIBLE], method="transfer")
        loss = jnp.sqrt(((fake - batch[INFRARED]) ** 2).mean((1, 2, 3)) + 1e-8).mean()
        return loss, Extras({}, {"pixel_loss": mean_distance(fake, batch[INFRARED]), "loss": loss})


@dataclass(frozen=True, kw_only=True)
class _Stage(Method):
    model: Icstn
    style_network: StyleNetwork | None  # whose variables are given, and never change
    style: float
    pixel: float  # of the distance from the paired infrared picture

    @property
    def given(self) -> Variables:
        return super().given | under(
            STYLE, shapes(self.style_network) if self.style_network else {}
        )

    def features(self, variables: Variables, pictures: jax.Array) -> Any:
        assert self.style_network
        return self.style_network.apply(nest(within(STYLE, variables)), pictures)


@dataclass(frozen=True, kw_only=True)
class CstmStage(_Stage):
    """CPSTN (Wang et al., 2022); with only `gan` and `cycle`, it is CycleGAN (Zhu et al., 2017).

    The published losses are on pictures in [-1, 1], and are summed over the two directions.
    """

    crop_size: tuple[int, int]
    gan: float = 1.0
    cycle: float = 10.0
    content: float = 1.0  # within the cycle term, as `style` is
    cross: float = 8.0
    edge: float = 8.0
    pool: int = 50  # earlier fakes that the discriminators still see
    discriminator_width: int = 64

    @property
    def reverse(self) -> Generator:
        return Generator(3, self.model.width, self.model.cstm_depth, self.model.dtype)

    @property
    def discriminator(self) -> PatchDiscriminator:
        return PatchDiscriminator(self.discriminator_width, self.model.dtype)

    def trains(self, name: str) -> bool:
        return name.startswith(("params/cstm/", f"{REVERSE}/", f"{ADVERSARY}/"))

    def own_variables(self, variables: Variables, key: jax.Array) -> Variables:
        key, *keys = jax.random.split(key, 3)
        blank = {name: jnp.zeros((1, *self.crop_size, n)) for name, n in _CHANNELS.items()}
        own = under(REVERSE, flatten(self.reverse.init(key, blank[INFRARED])))
        for name, key in zip(MODALITIES, keys, strict=True):
            own |= under(f"{ADVERSARY}/{name}", flatten(self.discriminator.init(key, blank[name])))
            if self.pool:
                own[f"{POOL}/{name}"] = blank[name].repeat(self.pool, axis=0)
        return own | {f"{POOL}/filled": jnp.zeros((), jnp.int32)}

    def __call__(
        self, variables: Variables, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, Extras]:
        real = {name: 2 * batch[name] - 1 for name in MODALITIES}
        fake = self._translated(variables, real)
        back = self._translated(variables, fake)
        forth, other = (self._terms(variables, x, real[x], fake[x], back[x]) for x in MODALITIES)
        terms = jax.tree.map(jnp.add, forth, other)
        terms["pixel_loss"] = mean_distance(fake[INFRARED], real[INFRARED]) / 2
        weights = {
            "gan_loss": self.gan,
            "cycle_loss": self.cycle,
            "content_loss": self.cycle * self.content,
            "style_loss": self.cycle * self.style,
            "cross_loss": self.cross,
            "edge_loss": self.edge,
            "pixel_loss": self.pixel,
        }
        loss = sum((weights[name] * x for name, x in terms.items()), jnp.zeros(()))

        telling, filled = jnp.zeros(()), variables[f"{POOL}/filled"]
        pools = {f"{POOL}/filled": jnp.minimum(filled + len(real[VISIBLE]), self.pool)}
        for name, own_key in zip(MODALITIES, jax.random.split(key), strict=True):
            shown, place = _fixed(fake[name]), f"{POOL}/{name}"
            if self.pool:
                shown, pools[place] = through_pool(shown, variables[place], filled, own_key)
            telling += (
                self._miss(variables, name, real[name], 1) + self._miss(variables, name, shown, 0)
            ) / 2
        return loss + telling, Extras(pools, terms | {"discriminator_loss": telling, "loss": loss})

    def _translated(self, variables: Variables, pictures: Batch) -> Batch:
        """Each into the other modality."""
        photograph = (pictures[VISIBLE] + 1) / 2
        heat: Any = self.model.apply(nest(of_model(variables)), photograph, method="transfer")
        logits: Any = self.reverse.apply(nest(within(REVERSE, variables)), pictures[INFRARED])
        return {INFRARED: 2 * heat - 1, VISIBLE: jnp.tanh(logits)}

    def _terms(
        self, variables: Variables, name: str, real: jax.Array, fake: jax.Array, back: jax.Array
    ) -> Metrics:
        """Of one modality's pictures. `back` is `real` after the way there and back."""
        terms = {
            "gan_loss": self._miss(_fixed(variables), name, fake, 1),
            "cycle_loss": mean_distance(back, real),
            "cross_loss": mean_distance(fake, back),
            "edge_loss": edge_distance(fake, back),
        }
        if self.style_network:
            ours, theirs = (self.features(variables, (x + 1) / 2) for x in (back, real))
            terms["content_loss"] = mean_distance(ours[_CONTENT], theirs[_CONTENT])
            terms["style_loss"] = style_distance(ours, theirs)
        return terms

    def _miss(self, variables: Variables, name: str, pictures: jax.Array, label: int) -> jax.Array:
        weights = nest(within(f"{ADVERSARY}/{name}", variables))
        verdicts: Any = self.discriminator.apply(weights, pictures)
        return ((verdicts - label) ** 2).mean()


@dataclass(frozen=True, kw_only=True)
class AmgStage(_Stage):
    """CSTM is frozen. The paper has the style term alone, which ignores where the heat is."""

    hot_pixel: float = 0.0  # of the distance within people and animals, who fill few pixels

    def trains(self, name: str) -> bool:
        return name.startswith("params/amg/")

    def __call__(
        self, variables: Variables, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, Extras]:
        real, hot = batch[INFRARED], batch["levels"][..., None] == 1
        fake: Any = self.model.apply(nest(of_model(variables)), batch[VISIBLE], batch["levels"])
        terms = {
            "pixel_loss": mean_distance(fake, real),
            "hot_pixel_loss": (hot * jnp.abs(fake - real)).sum() / jnp.maximum(hot.sum(), 1),
        }
        loss = self.pixel * terms["pixel_loss"] + self.hot_pixel * terms["hot_pixel_loss"]
        if self.style_network:
            terms["style_loss"] = style_distance(
                *(self.features(variables, x) for x in (fake, real))
            )
            loss += self.style * terms["style_loss"]
        return loss, Extras({}, terms | {"loss": loss})


def through_pool(
    fresh: jax.Array, pool: jax.Array, filled: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The fakes to show, and the pool after that.

    Until it is full, fakes join it and are shown. Then half of them swap places with older ones.
    """

    def offer(pool: jax.Array, item: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        picture, free, draw = item
        full = free >= len(pool)
        slot, kept = jnp.where(full, draw // 2, free), ~full | (draw % 2 == 0)
        older = pool[slot]
        shown = jnp.where(full & kept, older, picture)
        return pool.at[slot].set(jnp.where(kept, picture, older)), shown

    draws = jax.random.randint(key, (len(fresh),), 0, 2 * len(pool))
    pool, shown = jax.lax.scan(offer, pool, (fresh, filled + jnp.arange(len(fresh)), draws))
    return shown, pool
