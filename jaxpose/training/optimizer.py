"""AdamW with a warm-up, layer-wise rate decay and frozen early layers."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxpose.errors import UserError
from jaxpose.models.variables import Variables
from jaxpose.models.vitpose import ViTPose

SCHEDULES = ("step", "linear")
STEP_DROPS = (170 / 210, 200 / 210)  # the paper's epochs, as shares of the run


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    learning_rate: float = 5e-4
    schedule: str = "step"
    warmup_steps: int = 500
    weight_decay: float = 0.1
    encoder_share: float = 1.0  # of the rate, before the decay by layer
    layer_decay: float = 1.0
    beta2: float = 0.999
    clip_norm: float = 1.0
    frozen_blocks: int = 0  # any number above 0 freezes the embeddings too

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise UserError(f"optimizer.schedule is one of {SCHEDULES}, not {self.schedule!r}.")
        if not (self.learning_rate > 0 and self.clip_norm > 0):
            raise UserError("optimizer.learning_rate and optimizer.clip_norm must be above 0.")
        if not (0 < self.layer_decay <= 1 and 0 < self.beta2 < 1):
            raise UserError("optimizer.layer_decay and optimizer.beta2 must lie between 0 and 1.")

    def rate(self, step: Any, steps: int) -> jax.Array:
        """The decoder's rate at `step`, counted from 0."""
        # A run cut short for a trial would otherwise never leave its warm-up.
        warmup = min(self.warmup_steps, steps // 5)
        warmth = jnp.minimum(0.001 + 0.999 * step / warmup, 1) if warmup else 1
        if self.schedule == "step":
            decay = 0.1 ** sum(step >= round(share * steps) for share in STEP_DROPS)
        else:
            decay = jnp.minimum((steps - step) / (steps - warmup), 1)
        return jnp.asarray(self.learning_rate * warmth * decay)

    def trainable(self, model: ViTPose, variables: Variables) -> Variables:
        first = self.frozen_blocks + 1 if self.frozen_blocks else 0
        return {
            name: value
            for name, value in variables.items()
            if name.startswith("params/")
            and (name.startswith("params/branch/") or _layer(model, name) >= first)
        }

    def build(self, model: ViTPose, steps: int) -> optax.GradientTransformation:
        def decayed(parameters: Variables) -> dict[str, bool]:
            # By name, because MSBN's scales and biases are matrices too.
            return {
                name: value.ndim > 1 and not name.endswith(("/scale", "/bias", "/positions"))
                for name, value in parameters.items()
            }

        def clipped(gradients: Any, _: Any) -> Any:
            # Optax's version divides each gradient, for which XLA makes a pass of its own.
            factor = jnp.minimum(self.clip_norm / optax.tree.norm(gradients), 1)
            return optax.tree.scale(factor, gradients)

        def by_layer(updates: Any, _: Any) -> Any:
            return {name: update * self._share(model, name) for name, update in updates.items()}

        return optax.chain(
            optax.stateless(clipped),
            optax.adamw(
                lambda step: self.rate(step, steps),
                b2=self.beta2,
                weight_decay=self.weight_decay,
                mask=decayed,
            ),
            optax.stateless(by_layer),
        )

    def _share(self, model: ViTPose, name: str) -> float:
        below_top = model.depth + 1 - _layer(model, name)
        return self.encoder_share * self.layer_decay**below_top if below_top else 1.0


def _layer(model: ViTPose, name: str) -> int:
    return model.layer_of(name.removeprefix("params/"))
