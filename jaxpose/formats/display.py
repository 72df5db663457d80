"""Whole frames made fit to look at, for people and for the detector."""

from dataclasses import dataclass

import numpy as np

from jaxpose.formats.images import white_of, window, window_limits
from jaxpose.modalities import INFRARED

_MEAN = 0.35
_WIDEN, _NARROW = 0.4, 1.0  # seconds; a window that is too narrow clips


@dataclass
class MovingWindow:
    """Limits that follow a video's smoothly, so that its pictures do not flicker."""

    limits: np.ndarray | None = None
    time: float = 0.0

    def follow(self, limits: np.ndarray, time: float) -> np.ndarray:
        if self.limits is not None:
            shared = min(limits[1], self.limits[1]) - max(limits[0], self.limits[0])
            # After a cut, or a thermal camera's recalibration, the old limits would show nothing.
            if shared > 0.25 * min(np.ptp(limits), np.ptp(self.limits)):
                widens = [limits[0] < self.limits[0], limits[1] > self.limits[1]]
                kept = np.exp(min(self.time - time, 0) / np.where(widens, _WIDEN, _NARROW))
                limits = kept * self.limits + (1 - kept) * limits
        self.limits, self.time = limits, time
        return limits


def frame_limits(pixels: np.ndarray, modality: str) -> np.ndarray:
    """The values that are shown as black and as white."""
    white = None if modality == INFRARED else white_of(pixels)
    # In a whole frame, the people may be the hottest half percent.
    return np.array([0.0, white]) if white else window_limits(pixels, (0.5, 99.95))


def displayed(pixels: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """float32 RGB in [0, 1]. A dim frame is brightened along a curve that clips nothing."""
    picture = window(pixels, limits)
    mean = max(float(picture[::4, ::4].mean()), 1e-4)
    if (gain := _MEAN * (1 - mean) / (mean * (1 - _MEAN))) > 1:
        picture = gain * picture / (1 + (gain - 1) * picture)
    return picture if picture.shape[2] == 3 else picture.repeat(3, axis=2)
