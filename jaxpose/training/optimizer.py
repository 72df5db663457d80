"""AdamW with a warm-up, layer-wise rate decay and frozen early layers."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxpose.errors import UserError
from jaxpose.methods.base import ADVERSARY, Method
from jaxpose.models.base import Network
from jaxpose.models.variables import Variables

SCHEDULES = ("step", "linear")


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    learning_rate: float = 5e-4
    schedule: str = "step"
    drops: tuple[float, ...] = (170 / 210, 200 / 210)  # of `step`, as shares of the run
    hold: float = 0.0  # of `linear`: the share of the run before the rate starts to fall
    warmup_steps: int = 500
    weight_decay: float = 0.1
    encoder_share: float = 1.0  # of the rate, before the decay by layer
    layer_decay: float = 1.0
    beta1: float = 0.9
    beta2: float = 0.999
    clip_norm: float = 1.0  # 0 leaves gradients as they are
    frozen_blocks: int = 0  # any number above 0 freezes the embeddings too
    # Peak rates for the variables whose names start so, in place of the shares above.
    own_rates: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise UserError(f"optimizer.schedule is one of {SCHEDULES}, not {self.schedule!r}.")
        if not self.learning_rate > 0:
            raise UserError("optimizer.learning_rate must be above 0.")
        if not all(isinstance(share, float) and 0 < share < 1 for share in self.drops):
            raise UserError("optimizer.drops are shares of the run, between 0 and 1.")
        if not (0 <= self.hold < 1 and 0 <= self.beta1 < 1):
            raise UserError("optimizer.hold and optimizer.beta1 are at least 0, and below 1.")
        if not (0 < self.layer_decay <= 1 and 0 < self.beta2 < 1):
            raise UserError("optimizer.layer_decay and optimizer.beta2 must lie between 0 and 1.")

    def rate(self, step: Any, steps: int) -> jax.Array:
        """The decoder's rate at `step`, counted from 0."""
        # A run cut short for a trial would otherwise never leave its warm-up.
        warmup = min(self.warmup_steps, steps // 5)
        warmth = jnp.minimum(0.001 + 0.999 * step / warmup, 1) if warmup else 1
        if self.schedule == "step":
            decay = 0.1 ** sum(step >= round(share * steps) for share in self.drops)
        else:
            decay = jnp.minimum((steps - step) / (steps - max(warmup, self.hold * steps)), 1)
        return jnp.asarray(self.learning_rate * warmth * decay)

    def trainable(self, method: Method, variables: Variables) -> Variables:
        first = self.frozen_blocks + 1 if self.frozen_blocks else 0

        def frozen(name: str) -> bool:
            pretrained = name.startswith("params/") and not name.startswith("params/branch/")
            return pretrained and _layer(method.model, name) < first

        return {
            name: x for name, x in variables.items() if method.trains(name) and not frozen(name)
        }

    def build(
        self, model: Network, steps: int, adversary: dict[str, Any] | None = None
    ) -> optax.GradientTransformation:
        """`adversary` says how a second network's settings differ, where there is one."""
        own = self._chain(steps, lambda name: self._share(model, name))
        if adversary is None:
            return own
        other = dataclasses.replace(self, **adversary)._chain(steps, lambda _: 1.0)
        return optax.partition(
            {"params": own, ADVERSARY: other},
            lambda parameters: {name: name.partition("/")[0] for name in parameters},
        )

    def _chain(self, steps: int, share: Callable[[str], float]) -> optax.GradientTransformation:
        def decayed(name: str, value: jax.Array) -> bool:
            # By name, because MSBN's scales and biases are matrices too.
            return value.ndim > 1 and not name.endswith(("/scale", "/bias", "/positions"))

        def clipped(gradients: Any, _: Any) -> Any:
            if not self.clip_norm:
                return gradients
            # Optax's version divides each gradient, for which XLA makes a pass of its own.
            factor = jnp.minimum(self.clip_norm / optax.tree.norm(gradients), 1)
            return optax.tree.scale(factor, gradients)

        return optax.chain(
            optax.stateless(clipped),
            optax.adamw(
                lambda step: self.rate(step, steps),
                b1=self.beta1,
                b2=self.beta2,
                weight_decay=self.weight_decay,
                mask=lambda parameters: _by_name(decayed, parameters),
            ),
            optax.stateless(lambda updates, _: _by_name(lambda name, x: x * share(name), updates)),
        )

    def _share(self, model: Network, name: str) -> float:
        for start, rate in self.own_rates.items():
            if name.startswith(start):
                return rate / self.learning_rate
        below_top = model.blocks + 1 - _layer(model, name)
        return self.encoder_share * self.layer_decay**below_top if below_top else 1.0


def _layer(model: Network, name: str) -> int:
    return model.layer_of(name.removeprefix("params/"))


def _by_name(function: Callable[[str, jax.Array], Any], variables: Any) -> Any:
    return jax.tree.map_with_path(lambda path, x: function(path[0].key, x), variables)
