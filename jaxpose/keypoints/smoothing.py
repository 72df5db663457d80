"""The One-Euro filter (Casiez et al., 2012): it smooths slow joints, and lets fast ones be."""

from dataclasses import dataclass

import numpy as np


@dataclass
class OneEuro:
    least_cutoff: float = 0.7  # in hertz
    beta: float = 6.0  # what a speed of one body a second adds to that
    speed_cutoff: float = 1.0
    _joints: np.ndarray | None = None
    _velocity: np.ndarray | float = 0.0
    _time: float = 0.0

    def __call__(self, joints: np.ndarray, time: float, size: float) -> np.ndarray:
        """[K, 2] at `time`, in seconds. `size` is the body's, so that distance does not matter."""
        if self._joints is not None and (elapsed := time - self._time) > 0:
            step = joints - self._joints
            self._velocity += _share(self.speed_cutoff, elapsed) * (step / elapsed - self._velocity)
            speed = np.linalg.norm(self._velocity, axis=-1, keepdims=True) / size
            joints = self._joints + _share(self.least_cutoff + self.beta * speed, elapsed) * step
        self._joints, self._time = joints, time
        return joints


def _share(cutoff: np.ndarray | float, elapsed: float) -> np.ndarray | float:
    return 1 / (1 + 1 / (2 * np.pi * cutoff * elapsed))
