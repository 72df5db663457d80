"""Which kind of camera took a picture, told from the picture alone."""

from collections.abc import Collection

import cv2
import numpy as np

from jaxpose.formats.images import is_dark, resized_levels, shrunk_size, window
from jaxpose.formats.palettes import colour_beyond_tint, palette_of, to_heat
from jaxpose.modalities import DARK, INFRARED, VISIBLE

_LEAST_COLOUR = 0.01
_LEAST_HEAT = 48  # of 255
_SIDE = 320


def guess_camera(pixels: np.ndarray) -> str:
    """A picture in true colour is visible. A grey one is infrared unless it is clearly not."""
    if palette_of(pixels):
        return INFRARED
    # A thermal camera's dark picture still has something hot in it.
    if pixels.dtype == np.uint8 and is_dark(pixels) and pixels.max() < _LEAST_HEAT:
        return VISIBLE
    small = resized_levels(pixels, shrunk_size(pixels.shape[:2], _SIDE))
    if colour_beyond_tint(small) > _LEAST_COLOUR:
        return VISIBLE
    return VISIBLE if _is_photograph(window(to_heat(small, None)[..., 0])) else INFRARED


def modality_for(pixels: np.ndarray, camera: str, known: Collection[str]) -> str:
    """`camera`, or `dark` for a dark visible frame if a model knows that modality."""
    return DARK if camera == VISIBLE and DARK in known and is_dark(pixels) else camera


def _is_photograph(grey: np.ndarray) -> bool:
    """Light gives crisp edges between clean surfaces, and comes from above. Heat gives soft edges
    under an even grain, and the sky is cold.

    The bound leaves a margin past every thermal picture of RoadScene, LLVIP and MSRS that it was
    set on.
    """
    detail = np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 1)) + 1e-4
    lit_from_above = grey[: len(grey) // 4 + 1].mean() - grey.mean()
    return 6 * np.log(detail.mean()) - 2.8 * np.log(np.median(detail)) + 9 * lit_from_above > -8.5
