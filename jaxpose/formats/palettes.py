"""Thermal pictures that were saved in colour, back to one channel of heat."""

import functools

import cv2
import numpy as np

from jaxpose.formats.images import luma, to_unit_range
from jaxpose.modalities import INFRARED

PALETTES = (
    *("inferno", "magma", "plasma", "hot", "viridis", "cividis", "parula", "ocean", "bone"),
    *("jet", "turbo", "rainbow"),
)
IRON = "iron"  # every maker has its own, but each grows brighter with the heat

_SAMPLES, _STEPS = 2048, 24
_QUANTILE = 0.8  # which lets a logo, a scale and JPEG's fringes pass
_MOST_MISFIT = 0.16  # a share of the picture's own colourfulness


def as_seen(pixels: np.ndarray, camera: str) -> np.ndarray:
    """What a model is given of a picture from that camera."""
    return to_heat(pixels, palette_of(pixels)) if camera == INFRARED else pixels


def palette_of(pixels: np.ndarray) -> str | None:
    """The one that all of the picture's colours lie on, if any."""
    if pixels.shape[2] == 1:
        return None
    colours = _sample(pixels)
    if (colourful := _typical(colours - colours.mean(1, keepdims=True))) < 0.02:
        return None
    tables = {name: _table(name)[::3] for name in PALETTES}
    misfits = {name: colours - table[_nearest(colours, table)] for name, table in tables.items()}
    best = min(misfits, key=lambda name: np.abs(misfits[name]).mean())
    if _typical(misfits[best]) < _MOST_MISFIT * colourful:
        return best
    # A scene under one lamp also has a colour for each brightness, but not from purple to yellow.
    red, green, blue = colours.T
    purple, orange = (blue - green > 0.25) & (red > green), green - blue > 0.2
    follows = _off_curve(colours, _STEPS) < _MOST_MISFIT * colourful
    return IRON if follows and purple.mean() > 0.03 and orange.any() else None


def colour_beyond_tint(pixels: np.ndarray) -> float:
    """As a share of the picture's contrast. It is 0 for a grey or a tinted picture."""
    if pixels.shape[2] == 1:
        return 0.0
    colours = _sample(pixels)
    contrast = np.ptp(np.quantile(colours.mean(1), [0.005, 0.995]))
    return _off_curve(colours, 2) / contrast if contrast else 0.0


def to_heat(pixels: np.ndarray, palette: str | None) -> np.ndarray:
    """[H, W, 1 or 3] -> [H, W, 1], on any scale."""
    if pixels.shape[2] == 1:
        return pixels
    if palette in (None, IRON):
        return luma(pixels.astype(np.float32))[..., None]
    picture, table = to_unit_range(pixels), _table(palette)
    tones = luma(table[None])[0]
    if np.diff(tones[::8]).min() > 0:
        # JPEG and video keep brightness more finely than colour.
        return np.float32(np.interp(luma(picture), np.sort(tones), range(len(table))))[..., None]
    return np.float32([_nearest(row, table) for row in picture])[..., None]


@functools.cache
def _table(name: str) -> np.ndarray:
    """[256, 3] of RGB in [0, 1], from cold to hot."""
    levels, code = np.arange(256, dtype=np.uint8)[:, None], getattr(cv2, f"COLORMAP_{name.upper()}")
    return np.float32(cv2.applyColorMap(levels, code)[:, 0, ::-1] / 255)


def _sample(pixels: np.ndarray) -> np.ndarray:
    step = int(np.sqrt(pixels.shape[0] * pixels.shape[1] / _SAMPLES)) + 1
    return to_unit_range(pixels[::step, ::step]).reshape(-1, 3)


def _nearest(colours: np.ndarray, table: np.ndarray) -> np.ndarray:
    return (colours @ table.T - (table**2).sum(1) / 2).argmax(1)


def _typical(offsets: np.ndarray) -> float:
    return float(np.quantile(np.linalg.norm(offsets, axis=1), _QUANTILE))


def _off_curve(colours: np.ndarray, knots: int) -> float:
    """How far they lie from the best broken line of colour against brightness."""
    tones = luma(colours[None])[0]
    places = (knots - 1) * (tones - tones.min()) / max(np.ptp(tones), 1e-9)
    basis = np.maximum(1 - np.abs(places[:, None] - np.arange(knots)), 0)
    return _typical(colours - basis @ np.linalg.lstsq(basis, colours)[0])
