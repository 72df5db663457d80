"""Translators, which make an infrared-style view of a visible image."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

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


@dataclass(frozen=True)
class Mix:
    """Each photograph gets one of its parts, at random."""

    parts: tuple[Translator, ...]

    @property
    def identity(self) -> str:
        return " + ".join(part.identity for part in self.parts)

    @property
    def heat_levels(self) -> int:
        return max(map(heat_levels, self.parts))

    @property
    def weights(self) -> str:
        return " ".join(filter(None, map(weights_of, self.parts)))

    def __call__(self, image: np.ndarray, people: People, rng: np.random.Generator) -> np.ndarray:
        return self.parts[rng.integers(len(self.parts))](image, people, rng)


def heat_levels(translator: Translator) -> int:
    """How many levels of a mask it reads. Unless it says, it is taken to warm people."""
    return getattr(translator, "heat_levels", 1)


def weights_of(translator: Translator) -> str:
    """A hash of what it has learnt, if anything."""
    return getattr(translator, "weights", "")
