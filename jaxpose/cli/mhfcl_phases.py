"""Turns a config into MHFCL's phases of training."""

import dataclasses
import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxpose.cli.phases import Phase
from jaxpose.cli.recipe import Recipe
from jaxpose.data.unlabelled import DarkCrops
from jaxpose.formats.files import read_bytes
from jaxpose.formats.images import decode_image
from jaxpose.formats.lol import list_lol
from jaxpose.formats.record import Split
from jaxpose.methods.mhfcl import (
    FUSION,
    RETINEX,
    JointPhase,
    RetinexPhase,
    RetinexWeights,
    VpePhase,
)
from jaxpose.models.mhfcl import TWO_STAGE
from jaxpose.weights.card import ModelCard


def lol_photographs(config: Any) -> list[Path]:
    return list_lol(Path(root).expanduser()) if (root := config.data.lol_root) else []


def checked_digest(photographs: list[Path]) -> str:
    """It decodes each, so that a bad file is named before training starts."""
    digest = hashlib.sha256()
    for path in photographs:
        digest.update(encoded := read_bytes(path))
        decode_image(encoded, str(path))
    return digest.hexdigest() if photographs else ""


def mhfcl_phases(
    recipe: Recipe, card: ModelCard, split: Split, people: np.ndarray, photographs: list[Path]
) -> list[Phase]:
    config, usual = recipe.config, recipe.optimizer
    posed, supervised = recipe.examples(card, split, people), recipe.method(card)
    # One person from each of some images, and the same ones under every seed.
    firsts = people[np.unique(people[:, 0], return_index=True)[1]]
    chosen = np.random.default_rng(0).permutation(firsts)[: config.rhr.images]
    dark = DarkCrops(people=dataclasses.replace(posed, people=chosen), photographs=photographs)
    first, second, third = _steps(config, len(dark), len(people))

    model: Any = supervised.model
    steady = dataclasses.replace(usual, schedule="step", drops=())
    phases = [
        Phase(
            RetinexPhase(model=model, weights=_weights(config.rhr)),
            dataclasses.replace(steady, learning_rate=config.rhr.learning_rate),
            dark,
            first,
        )
    ]
    alone = VpePhase(model=model, targets=supervised.targets)
    if config.method == TWO_STAGE:
        phases.append(Phase(alone, usual, posed, second + third))
    else:
        rates = {RETINEX: config.rhr.learning_rate, FUSION: config.mfcl.learning_rate}
        joint = JointPhase(model=model, targets=supervised.targets, weights=_weights(config.mfcl))
        phases.append(Phase(alone, steady, posed, second))
        phases.append(Phase(joint, dataclasses.replace(usual, own_rates=rates), posed, third))
    return phases


def _weights(group: Any) -> RetinexWeights:
    return RetinexWeights(**{x.name: group[x.name] for x in dataclasses.fields(RetinexWeights)})


def _steps(config: Any, pictures: int, people: int) -> tuple[int, ...]:
    if not config.steps:
        examples = config.rhr.epochs * pictures, config.vpe.epochs * people, config.epochs * people
        return tuple(math.ceil(count / config.batch_size) for count in examples)
    # The last phase keeps at least a step, and so does each other one if there are enough.
    first = min(math.ceil(config.rhr.share * config.steps), config.steps - 1)
    second = min(math.ceil(config.vpe.share * config.steps), config.steps - first - 1)
    return first, second, config.steps - first - second
