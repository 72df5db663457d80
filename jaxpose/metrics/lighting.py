"""Bins of brightness, by which scores are broken down."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpose.formats.images import brightness, luma, read_image, to_unit_range
from jaxpose.formats.record import Frame


class Lighting(NamedTuple):
    level: Callable[[np.ndarray], float]  # of an image's pixels, from 0 to 255
    bins: dict[str, float]  # what each one's levels are below, from the darkest up

    def of(self, frame: Frame, pixels: np.ndarray | None = None) -> str | None:
        """The labels' own figure comes first. None if there is neither that nor an image."""
        level = (frame.tags or {}).get("mean_intensity")
        if level is None and pixels is None and frame.path and frame.path.exists():
            pixels = read_image(frame.path)
        if level is None:
            if pixels is None:
                return None
            level = self.level(pixels)
        return next(name for name, edge in self.bins.items() if level < edge)


DAY_AND_NIGHT = Lighting(
    lambda pixels: 255 * float(luma(to_unit_range(pixels)).mean()),
    {"low_light": 55, "well_lit": math.inf},
)
# The paper names these bins and gives no edges, so its range of 0.3 to 3.2 is cut evenly.
NEAR_DARKNESS = Lighting(
    brightness,
    {"FLL": 1.025, "ELL": 1.75, "DLL": 2.475, "CLL": math.nextafter(3.2, 4), "brighter": math.inf},
)
BINS = (*reversed(DAY_AND_NIGHT.bins), *NEAR_DARKNESS.bins)
