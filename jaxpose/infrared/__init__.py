"""Translators, which make an infrared-style view of a visible image."""

from typing import Protocol

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.record import People
from jaxpose.infrared.gray import Gray
from jaxpose.infrared.heat import Heat


class Translator(Protocol):
    @property
    def identity(self) -> str:
        """Changes whenever the pictures would: built data sets are cached under it."""

    def __call__(self, image: np.ndarray, people: People, rng: np.random.Generator) -> np.ndarray:
        """float32 RGB [H, W, 3] in [0, 1] -> float32 [H, W] in [0, 1]."""


TRANSLATORS: dict[str, Translator] = {"gray": Gray(), "heat": Heat()}


def translator_named(name: str) -> Translator:
    if name not in TRANSLATORS:
        raise UserError(f"The translator is one of {', '.join(TRANSLATORS)}, not {name!r}.")
    return TRANSLATORS[name]
