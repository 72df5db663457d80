"""Some of an export's people with their labels drawn on, to show swapped sides and shifts."""

from pathlib import Path

import cv2
import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.images import read_image
from jaxpose.formats.record import Split
from jaxpose.keypoints import geometry
from jaxpose.report.overlay import COLOURS, PORTRAIT, draw_pose, portrait

COLUMNS, ROWS = 6, 4

_CAPTION = 20


def label_sheet(split: Split) -> np.ndarray | None:
    """8-bit RGB, or None if no image can be read."""
    frames = (item for record in split.records for item in record.items())
    tiles = [(modality, frame) for modality, frame in frames if len(frame.people.posed)]
    drawn = []
    for index in np.unique(
        np.linspace(0, len(tiles) - 1, COLUMNS * ROWS * bool(tiles)).astype(int)
    ):
        modality, frame = tiles[index]
        try:
            pixels = read_image(frame.path or Path())
        except UserError:
            continue  # it is among the faults
        person = frame.people.posed[
            (frame.people.keypoints[frame.people.posed, :, 2] > 0).sum(1).argmax()
        ]
        box, truth = frame.people.boxes[person], frame.people.keypoints[person]
        canvas, transform = portrait(pixels, modality, box, truth)
        corners = geometry.apply(transform, np.array([box[:2], box[:2] + box[2:]]))
        start, end = np.round(corners).astype(int).tolist()
        cv2.rectangle(canvas, start, end, (160, 160, 160))
        draw_pose(
            canvas, geometry.apply(transform, truth[:, :2]), split.skeleton, truth[:, 2] > 0, 2
        )
        tile = np.pad(canvas, [(0, _CAPTION), (0, 4), (0, 0)])
        _write(tile, frame.file_name[-26:], (2, len(tile) - 6), (255, 255, 255), 0.4)
        drawn.append(tile)
    if not drawn:
        return None
    drawn += [0 * drawn[0]] * (-len(drawn) % COLUMNS)
    rows = [np.hstack(drawn[start : start + COLUMNS]) for start in range(0, len(drawn), COLUMNS)]
    legend = np.zeros((30, rows[0].shape[1], 3), np.uint8)
    titles = ("The person's own left", "Their own right", "Neither side")
    for index, (title, colour) in enumerate(zip(titles, COLOURS.values(), strict=True)):
        _write(legend, title, (4 + index * (PORTRAIT[1] + 4), 20), colour, 0.55)
    return np.vstack([legend, *rows])


def _write(
    canvas: np.ndarray, text: str, place: tuple[int, int], colour: tuple[int, ...], size: float
) -> None:
    text = text.encode(errors="replace").decode()
    cv2.putText(canvas, text, place, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)
