"""Asynchronous Orbax checkpoints, which any number of devices can read back."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import NamedSharding

from jaxpose.errors import UserError
from jaxpose.models.base import Network
from jaxpose.models.variables import Variables, of_model
from jaxpose.training.step import State
from jaxpose.weights.traces import known_shapes

KEPT = 2


class Checkpoints:
    """A checkpoint appears under its step's number only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(max_to_keep=KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def restore(self, step: int, like: State, sharding: NamedSharding) -> State:
        """`like` gives the shapes."""
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like
        )
        with _reading(self._folder / str(step)):
            items = self._manager.restore(step, args=_items(ocp.args.StandardRestore, like))
        variables = items["variables"] | items.get("method", {})
        return State(jax.device_put(np.int32(step), sharding), variables, items["optimizer"])

    def save(self, step: int, state: State) -> None:
        with self._writing():
            self._manager.save(step, args=_items(ocp.args.StandardSave, state), force=True)

    def check(self) -> None:
        """Raises if a save has failed in the background."""
        with self._writing():
            self._manager.check_for_errors()

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    @contextmanager
    def _writing(self) -> Generator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for a full disk
            cause = str(error).partition(" [")[0]
            raise UserError(
                f"A checkpoint could not be written to {self._folder}: {cause}"
            ) from error


def newest_step(folder: Path) -> int | None:
    return max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=None)


def read_variables(folder: Path, step: int, model: Network) -> Variables:
    """Reads the weights alone, and changes nothing: the run may still be going."""
    path = (folder / str(step) / "variables").resolve()
    empty = {name: np.empty(x.shape, x.dtype) for name, x in known_shapes(model).items()}
    with _reading(path):
        return ocp.StandardCheckpointHandler().restore(
            epath.Path(path), args=ocp.args.StandardRestore(empty)
        )


def _items(kind: Any, state: State) -> ocp.args.Composite:
    """An adversary and a teacher are kept apart, so that the model opens without them."""
    variables = of_model(state.variables)
    method = {name: x for name, x in state.variables.items() if name not in variables}
    items = {"variables": variables, "optimizer": state.optimizer, "method": method}
    return ocp.args.Composite(**{name: kind(item) for name, item in items.items() if item})


@contextmanager
def _reading(path: Path) -> Generator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps TensorStore's errors in a bare Exception
        raise UserError(
            f"The checkpoint {path} cannot be read: {str(error)[:200]}\n"
            "Copy it again, or move its numbered folder away to use the one before."
        ) from error
