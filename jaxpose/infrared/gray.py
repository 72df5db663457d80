"""The baseline translator."""

import numpy as np

from jaxpose.formats.images import luma
from jaxpose.formats.record import People


class Gray:
    identity = "gray 1"
    heat_levels = 0

    def __call__(self, image: np.ndarray, people: People, rng: np.random.Generator) -> np.ndarray:
        return luma(image)
