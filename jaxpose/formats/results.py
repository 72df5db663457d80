"""COCO results lists: poses and detector boxes, from jaxpose or from other tools."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.coco import id_key
from jaxpose.formats.files import read_json
from jaxpose.formats.findings import naming
from jaxpose.formats.record import Frame, Id, Record
from jaxpose.formats.table import box, numbers
from jaxpose.modalities import camera_of

PERSON = 1


class Pose(NamedTuple):
    modality: str
    image_id: Id
    keypoints: np.ndarray  # [K, 3]: x, y, score
    score: float


type Detections = dict[tuple[str, Id], list[np.ndarray]]
"""Rows of x, y, w, h, score, by modality and image id."""


def read_poses(path: Path, records: Sequence[Record], modality: str) -> list[Pose]:
    """An entry's own `modality` comes before the given one."""
    poses = []
    for place, entry, record in _entries(path, records):
        with naming(path, place):
            name = camera_of(entry.get("modality", modality))
            frame = _frame(record, name)
            joints = frame.people.keypoints.shape[1]
            keypoints = numbers(entry["keypoints"], 3 * joints, "keypoints").reshape(joints, 3)
            poses.append(Pose(name, frame.image_id, keypoints, score_of(entry["score"])))
    return poses


def read_boxes(path: Path, records: Sequence[Record]) -> Detections:
    """People's boxes. One without a `modality` serves every modality."""
    detections: Detections = {}
    for place, entry, record in _entries(path, records):
        with naming(path, place):
            if int(entry.get("category_id", PERSON)) == PERSON:
                row = np.array([*box(entry["bbox"]), score_of(entry.get("score", 1))], np.float64)
                for name in [camera_of(entry["modality"])] if "modality" in entry else record:
                    detections.setdefault((name, _frame(record, name).image_id), []).append(row)
    return detections


def names_only(path: Path, records: Sequence[Record]) -> bool:
    """Whether all of a file's entries are for these images."""
    try:
        return all(_entries(path, records))
    except UserError:
        return False


def format_poses(poses: Iterable[Pose]) -> str:
    entries = [
        {
            "image_id": pose.image_id,
            "category_id": PERSON,
            "modality": pose.modality,
            "keypoints": pose.keypoints.ravel().tolist(),
            "score": pose.score,
        }
        for pose in poses
    ]
    return json.dumps(entries)


def score_of(value: Any) -> float:
    numbers(value, 1, "score")
    return np.array(value, np.float64).item()  # in full, as rounding would make ties


def _frame(record: Record, modality: str) -> Frame:
    if modality not in record:
        raise ValueError(f"its modality is {modality!r}, and the image has {', '.join(record)}")
    return record[modality]


def _stem(file_name: str) -> str:
    return PureWindowsPath(file_name).stem.casefold()


def _entries(path: Path, records: Sequence[Record]) -> Iterator[tuple[str, Any, Record]]:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(
            f"{path} is not a COCO results file, which is a list of entries with an `image_id`."
        )
    by_id: dict[str, Record] = {}
    by_stem: dict[str, dict[str, list[Frame]]] = {}
    for modality, frame in (item for record in records for item in record.items()):
        by_id.setdefault(id_key(frame.image_id), {})[modality] = frame
        by_stem.setdefault(_stem(frame.file_name), {}).setdefault(modality, []).append(frame)
    for index, entry in enumerate(entries):
        with naming(path, f"entry {index}"):
            record = by_id.get(image_id := id_key(entry["image_id"]), {})
            # `predict` sees no labels, so its ids may not be theirs.
            named = by_stem.get(_stem(entry["file_name"]), {}) if "file_name" in entry else {}
            record = record | {
                name: frames[0] for name, frames in named.items() if len(frames) == 1
            }
        if not record:
            raise UserError(
                f"{path}: entry {index} is for the image {image_id}, which this split lacks. "
                "Check --dataset, --root and --split."
            )
        yield f"entry {index}", entry, record
