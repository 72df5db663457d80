"""One file's labels, row by row. Every format fills one, so all derive the same from the same."""

import array
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpose.formats.findings import Findings
from jaxpose.formats.record import Id, People
from jaxpose.keypoints.skeleton import Skeleton

AREA_PER_BOX = 0.53  # the share of its box that a COCO person's mask fills, on average

_LARGEST = 1e15  # well within float32, even when squared


class Listed(NamedTuple):
    """An image, as the labels know it."""

    name: str
    image_id: Id | None = None
    size: tuple[int, int] | None = None  # height and width
    subset: str = ""
    modality: str | None = None
    found: bool = False  # whether `name` is already its path within the export


def numbers(values: Any, count: int, field: str) -> np.ndarray:
    array = np.array(values, np.float64).ravel()
    if len(array) != count:
        raise ValueError(f"`{field}` has {len(array)} values, not {count}")
    if not (np.abs(array) < _LARGEST).all():
        raise ValueError(f"`{field}` holds a value that is not a finite number")
    return array.astype(np.float32)


def box(values: Any) -> np.ndarray:
    return np.float32(_box(values))


class Table:
    def __init__(self, path: Path, format_name: str, skeleton: Skeleton) -> None:
        self.path, self.format_name, self.skeleton = path, format_name, skeleton
        self.images: list[Listed] = []
        self._owners, self._values, self._crowd = array.array("q"), array.array("f"), bytearray()
        self._ids: list[Id] = []
        self._outlines: list[Any] = []

    def add_person(
        self,
        image: int,
        keypoints: Any,
        extent: Any = None,
        person_id: Id | None = None,
        area: Any = 0,
        crowd: bool = False,
        outline: Any = None,
    ) -> None:
        """`keypoints` is x, y and visibility for each joint in turn, and `extent` x, y, w, h."""
        values = [
            *(_box(extent) if extent else (0, 0, 0, 0)),
            *_finite([area or 0], 1, "area"),
            *_finite(keypoints, 3 * len(self.skeleton.names), "keypoints"),
        ]
        self._values.fromlist(values)
        self._owners.append(image)
        self._ids.append(len(self._ids) if person_id is None else person_id)
        self._crowd.append(crowd)
        self._outlines.append(outline)

    def people(self, findings: Findings) -> list[People]:
        """For each image."""
        order = np.argsort(self._owners, kind="stable")
        rows = np.reshape(self._values, (len(order), 5 + 3 * len(self.skeleton)))[order]
        boxes, areas = rows[:, :4], rows[:, 4]
        keypoints = rows[:, 5:].reshape(len(rows), len(self.skeleton), 3)
        crowd, labelled = np.frombuffer(self._crowd, bool)[order], keypoints[..., 2:] > 0
        # Exporters write a box of no size where they have none.
        boxless = ~boxes[:, 2:].any(1) & labelled.any((1, 2))
        points, known = keypoints[boxless, :, :2], labelled[boxless]
        low = points.min(1, where=known, initial=np.inf)
        boxes[boxless] = np.hstack([low, points.max(1, where=known, initial=-np.inf) - low])
        arealess = areas <= 0
        areas[arealess] = AREA_PER_BOX * boxes[arealess, 2] * boxes[arealess, 3]
        findings.derived["boxes, as the joints' extent"] += int(boxless.sum())
        findings.derived[f"areas, as {AREA_PER_BOX} of the box"] += int(arealess.sum())

        ids, outlines = (tuple(x[i] for i in order.tolist()) for x in (self._ids, self._outlines))
        ends = np.cumsum(np.bincount(self._owners, minlength=len(self.images))).tolist()
        return [
            People(
                ids=ids[part],
                boxes=boxes[part],
                keypoints=keypoints[part],
                areas=areas[part],
                crowd=crowd[part],
                outlines=outlines[part],
            )
            for part in itertools.starmap(slice, itertools.pairwise([0, *ends]))
        ]

    def check(self, findings: Findings) -> None:
        """For faults of the file as a whole."""
        joints = len(self.skeleton)
        rows = np.reshape(self._values, (len(self._ids), 5 + 3 * joints))
        keypoints = rows[:, 5:].reshape(len(rows), joints, 3)
        if not (keypoints[~np.frombuffer(self._crowd, bool), :, 2] > 0).any():
            findings.fault(
                f"{self.path}: nobody has a labelled joint. It may hold boxes alone, or have every "
                "visibility at 0. Export it again with keypoints."
            )
        elif not (keypoints[..., :2] > 2).any():
            findings.fault(
                f"{self.path}: the joints look like shares of the image, from 0 to 1. "
                "Multiply them by each image's width and height."
            )


def _box(values: Any) -> Sequence[float]:
    checked = _finite(values, 4, "bbox")
    if checked[2] < 0 or checked[3] < 0:
        raise ValueError("`bbox` is x, y, width, height, and has a negative size")
    return checked


def _finite(values: Any, count: int, field: str) -> Sequence[float]:
    """`numbers`, without NumPy's overhead for the usual plain list."""
    try:
        if type(values) is list and len(values) == count and math.hypot(*values) < _LARGEST:
            return values
    except TypeError:
        pass
    return numbers(values, count, field).tolist()
