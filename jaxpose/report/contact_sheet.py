"""Photographs, their masks, their translations and the real infrared pictures, side by side."""

from collections.abc import Sequence

import cv2
import numpy as np

from jaxpose.formats.images import resized, shrunk_size, to_bytes

MOST_ROWS = 24
TITLES = ("Visible", "Masks: red hot, yellow warm, blue cool", "Translated", "Real infrared")

_WIDTH, _GAP, _HEADING = 360, 4, 28
_LEVEL_COLOURS = np.float32([(0, 0, 0), (1, 0.15, 0.1), (1, 0.85, 0), (0.2, 0.5, 1)])


def sheet_row(
    photograph: np.ndarray, levels: np.ndarray | None, picture: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """All but `levels` are in [0, 1]. Nothing is stretched, so that warmth can be compared."""
    height, width = size = shrunk_size(tuple(_WIDTH * side for side in picture.shape), _WIDTH)
    small = resized(photograph, size)
    masked = small / 2 + (0 if levels is None else resized(_LEVEL_COLOURS[levels], size) / 2)
    panels = [small, masked, *(resized(x, size)[..., None] for x in (picture, reference))]
    row = np.ones((height + _GAP, len(panels), _WIDTH + _GAP, 3), np.float32)
    for index, panel in enumerate(panels):
        row[:height, index, :width] = panel
    return to_bytes(row.reshape(len(row), -1, 3))


def contact_sheet(rows: Sequence[np.ndarray]) -> np.ndarray:
    heading = np.full((_HEADING, rows[0].shape[1], 3), 255, np.uint8)
    for index, title in enumerate(TITLES):
        place = (index * (_WIDTH + _GAP) + 2, _HEADING - 9)
        cv2.putText(heading, title, place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
    return np.vstack([heading, *rows])
