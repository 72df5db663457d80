"""What the training step asks of a method."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from jaxpose.models.base import Network
from jaxpose.models.variables import Variables, shapes

type Batch = dict[str, jax.Array]
type Metrics = dict[str, jax.Array]

ADVERSARY = "adversary"  # the prefix of a second network's variables


class Extras(NamedTuple):
    statistics: Variables  # new values for variables that no gradient trains
    metrics: Metrics


@dataclass(frozen=True, kw_only=True)
class Method:
    """One gradient serves all its networks, so each term must stop it at the others' weights."""

    model: Network

    @property
    def adversary_optimizer(self) -> dict[str, Any] | None:
        """How a second network's optimiser differs from the model's. None if they share one."""
        return None

    @property
    def given(self) -> Variables:
        """The shapes of the variables that a run starts from."""
        return shapes(self.model)

    def own_variables(self, variables: Variables, key: jax.Array) -> Variables:
        """What it keeps beside the given `variables`, as a run starts."""
        return {}

    def trains(self, name: str) -> bool:
        return name.startswith(("params/", f"{ADVERSARY}/"))

    def __call__(
        self, variables: Variables, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, Extras]:
        """What to minimise. `progress` goes from 0 to 1, and the metrics include `loss`."""
        raise NotImplementedError
