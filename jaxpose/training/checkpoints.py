"""Asynchronous Orbax checkpoints, which any number of devices can read back."""

import json
import logging
import zlib
from collections.abc import Callable, Generator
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

_CHECKSUMS = "checksums"

_log = logging.getLogger(__name__)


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
            sums = {name: _checksum(item) for name, item in _parts(state).items()}
            items = _items(ocp.args.StandardSave, state)
            self._manager.save(step, args=items, force=True, custom_metadata={_CHECKSUMS: sums})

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
    return max(_steps(folder), default=None)


def newest_sound[Result](folder: Path, read: Callable[[int], Result]) -> tuple[int, Result]:
    *earlier, step = sorted(_steps(folder))
    while True:
        try:
            return step, read(step)
        except UserError:
            if not earlier:
                raise
            _log.warning(
                f"The checkpoint {folder / str(step)} is damaged, so that of step {earlier[-1]} "
                "is used."
            )
            step = earlier.pop()


def read_variables(folder: Path, step: int, model: Network) -> Variables:
    """Reads the weights alone, and changes nothing: the run may still be going."""
    with _reading(path := (folder / str(step)).resolve()):
        return _read_item(path, "variables", known_shapes(model))


def verify(folder: Path, step: int) -> None:
    with _reading(path := (folder / str(step)).resolve()):
        for name in {"variables", "optimizer", *_checksums(path)}:
            _read_item(
                path, name, ocp.StandardCheckpointHandler().metadata(epath.Path(path / name)).tree
            )


def _steps(folder: Path) -> list[int]:
    return [int(path.name) for path in folder.glob("*") if path.name.isdecimal()]


def _read_item(path: Path, name: str, like: Any) -> Any:
    empty = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
    item = ocp.StandardCheckpointHandler().restore(
        epath.Path(path / name), args=ocp.args.StandardRestore(empty)
    )
    # Orbax notices a file that is cut short, but not one whose bytes have changed.
    if (stated := _checksums(path).get(name)) is not None and stated != _checksum(item):
        raise ValueError(f"its {name} differ from those that were saved")
    return item


def _checksums(path: Path) -> dict[str, int]:
    metadata = json.loads((path / "_CHECKPOINT_METADATA").read_bytes())
    return (metadata.get("custom_metadata") or {}).get(_CHECKSUMS, {})


def _checksum(item: Any) -> int:
    return sum(zlib.crc32(np.ascontiguousarray(x)) for x in jax.tree.leaves(item))


def _parts(state: State) -> dict[str, Any]:
    """An adversary and a teacher are kept apart, so that the model opens without them."""
    variables = of_model(state.variables)
    method = {name: x for name, x in state.variables.items() if name not in variables}
    items = {"variables": variables, "optimizer": state.optimizer, "method": method}
    return {name: item for name, item in items.items() if item}


def _items(kind: Any, state: State) -> ocp.args.Composite:
    return ocp.args.Composite(**{name: kind(item) for name, item in _parts(state).items()})


@contextmanager
def _reading(path: Path) -> Generator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps TensorStore's errors in a bare Exception
        raise UserError(
            f"The checkpoint {path} cannot be read: {str(error).partition(chr(10))[0][:200]}\n"
            "Copy it again from a backup."
        ) from error
