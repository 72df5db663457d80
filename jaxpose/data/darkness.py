"""A lit photograph as a camera would have recorded it in near darkness."""

import dataclasses
import zlib

import numpy as np

from jaxpose.formats.images import encode_png, to_unit_range
from jaxpose.formats.record import Record
from jaxpose.modalities import VISIBLE

TRAINING_MEANS = (0.5, 12.0)  # of 255
LLIP_MEANS = (0.3, 3.2)

_GAMMA = 2.2
_SAMPLES, _TRIED = 6000, np.geomspace(0.7, 2, 48)


def darken(pixels: np.ndarray, means: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """[H, W, 1 or 3] of any depth -> 8 bits, with a mean within `means`.

    Each call draws another camera, from a nearly noiseless one to one with one photon a pixel.
    """
    light = to_unit_range(pixels) ** _GAMMA
    light *= np.exp(rng.normal(0, 0.12, light.shape[2])).astype(np.float32)  # the white balance
    light *= _log_uniform(1, 1000, rng) / max(light.mean(), np.float32(1e-9))  # now in electrons
    read = rng.uniform(0, 2)
    # Shot and read noise as one Gaussian, which takes a fifth of the time of Poisson draws.
    light += np.sqrt(light + read**2) * rng.standard_normal(light.shape, np.float32)
    light += rng.uniform(0, 0.3) * read * rng.standard_normal((len(light), 1, 1), np.float32)
    # Near black, sRGB is linear in light, and other cameras' curves keep the whole gamma.
    signal = np.maximum(light, 0) ** (1 / rng.uniform(1, _GAMMA))
    signal /= max(signal.mean(), np.float32(1e-9))
    return _rounded(signal, _log_uniform(*means, rng))


def _rounded(signal: np.ndarray, mean: float) -> np.ndarray:
    """`signal` has a mean of 1. Rounding would shift a mean near 0, so the gain is searched for."""
    sample = signal.ravel()[:: 3 * (signal.size // _SAMPLES) + 1]
    gains = np.float32(mean * _TRIED)
    reached = np.minimum(np.round(gains[:, None] * sample), 255).mean(1) / max(sample.mean(), 1e-9)
    gain = gains[np.abs(reached - mean).argmin()]
    return np.minimum(np.round(gain * signal), 255).astype(np.uint8)


def darkened(record: Record, means: tuple[float, float]) -> Record:
    """Its visible frame alone, as a dark PNG. The file's name decides the camera."""
    if not (frame := record.get(VISIBLE)):
        return {}
    rng = np.random.default_rng(zlib.crc32(frame.file_name.encode(errors="replace")))
    pixels = darken(frame.pixels(), means, rng)
    return {VISIBLE: dataclasses.replace(frame, image=encode_png(pixels), tags=None)}


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()
