"""One safetensors file that holds the weights, with the model card as its metadata."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from jaxpose.errors import UserError
from jaxpose.formats.files import check_version, write_atomically
from jaxpose.models.variables import Variables
from jaxpose.weights.card import read_card
from jaxpose.weights.traces import known_shapes

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 1
_KEY = "jaxpose"


class Weights[Card](NamedTuple):
    card: Card  # a `ModelCard` or a `TranslatorCard`
    variables: Variables
    config: dict[str, Any] | None = None  # of the run that trained them
    step: int | None = None  # of their checkpoint, in a workdir


def write_export(weights: Weights, folder: Path) -> Path:
    path = folder / FILE_NAME
    if path.exists() and not is_export(path):
        raise UserError(f"{path} exists and is not a jaxpose export. Choose another folder.")
    header = {
        "format_version": FORMAT_VERSION,
        "card": weights.card.to_json(),
        "config": weights.config,
    }
    tensors = {name: np.ascontiguousarray(value) for name, value in weights.variables.items()}
    write_atomically(path, safetensors.numpy.save(tensors, {_KEY: json.dumps(header)}))
    return path


def is_safetensors(path: Path) -> bool:
    """Its header is a length in eight bytes, then JSON."""
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(9)[8:] == b"{"


def is_export(path: Path) -> bool:
    with open_tensors(path) as file:
        return _KEY in (file.metadata() or {})


def read_export(path: Path) -> Weights:
    with open_tensors(path) as file:
        header = json.loads(file.metadata()[_KEY])
        check_version(header.get("format_version"), FORMAT_VERSION, path)
    card, variables = read_card(header["card"]), read_tensors(path)
    check_tensors(variables, known_shapes(card.model), path)
    return Weights(card, variables, header["config"])


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    with open_tensors(path) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def open_tensors(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(
            f"{path} is not a whole safetensors file ({error}). Copy it again."
        ) from error


def check_tensors(found: Variables, expected: Variables, source: Path) -> None:
    if stray := found.keys() ^ expected.keys():
        raise UserError(f"{source}: tensors are missing or unknown: {sorted(stray)[:8]}.")
    for name, value in found.items():
        if value.shape != expected[name].shape:
            raise UserError(f"{source}: {name} is {value.shape}, not {expected[name].shape}.")
