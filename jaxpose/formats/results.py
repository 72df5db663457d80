"""COCO results lists: poses and detector boxes, from jaxpose or from other tools."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.coco import id_key
from jaxpose.formats.files import read_json
from jaxpose.formats.findings import naming
from jaxpose.formats.folder import endings_of, stem_of
from jaxpose.formats.record import Frame, Id, Record, Split
from jaxpose.formats.table import box, numbers
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.modalities import camera_of

PERSON = 1
JOINT_NAMES = "keypoint_names"


class Pose(NamedTuple):
    modality: str
    image_id: Id
    keypoints: np.ndarray  # [K, 3]: x, y, score
    score: float


type Detections = dict[tuple[str, Id], list[np.ndarray]]
"""Rows of x, y, w, h, score, by modality and image id."""


def read_poses(path: Path, split: Split, modality: str) -> list[Pose]:
    """An entry's own `modality` comes before the given one.

    Joints are in the labels' order, until an entry names them.
    """
    poses, joints, order = [], len(split.skeleton), slice(None)
    for place, entry, record in _entries(path, split.records):
        with naming(path, place):
            if names := entry.get(JOINT_NAMES):
                joints, order = len(names), Skeleton.from_names(names).order_of(split.skeleton)
            frame = _frame(record, name := camera_of(entry.get("modality", modality)))
            keypoints = numbers(entry["keypoints"], 3 * joints, "keypoints").reshape(joints, 3)
            poses.append(Pose(name, frame.image_id, keypoints[order], score_of(entry["score"])))
    return poses


def read_boxes(path: Path, records: Sequence[Record]) -> Detections:
    """People's boxes. One without a `modality` serves every modality."""
    detections: Detections = {}
    place = None
    for place, entry, record in _entries(path, records):
        with naming(path, place):
            if int(entry.get("category_id", PERSON)) == PERSON:
                row = np.array([*box(entry["bbox"]), score_of(entry.get("score", 1))], np.float64)
                for name in [camera_of(entry["modality"])] if "modality" in entry else record:
                    detections.setdefault((name, _frame(record, name).image_id), []).append(row)
    if place and not detections:
        raise UserError(f"{path} has no box of a person, whose `category_id` is {PERSON}.")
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


def _endings(file_name: str) -> list[str]:
    return endings_of(stem_of(file_name))


def _entries(path: Path, records: Sequence[Record]) -> Iterator[tuple[str, Any, Record]]:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(
            f"{path} is not a COCO results file, which is a list of entries with an `image_id`."
        )
    by_id: dict[str, Record] = {}
    by_name: dict[str, list[tuple[str, Frame]]] = {}
    by_ending: dict[str, list[tuple[str, Frame]]] = {}
    for modality, frame in (item for record in records for item in record.items()):
        by_id.setdefault(id_key(frame.image_id), {})[modality] = frame
        for index, ending in enumerate(_endings(frame.file_name)):
            (by_ending if index else by_name).setdefault(ending, []).append((modality, frame))
    for index, entry in enumerate(entries):
        with naming(path, f"entry {index}"):
            # A name decides, as `predict` sees no labels and so has ids of its own.
            if image := entry.get("file_name"):
                whole, *_ = endings = _endings(image)
                found = next(
                    (by_name[x] for x in endings if x in by_name), by_ending.get(whole, [])
                )
            else:
                found = [*by_id.get(image := id_key(entry["image_id"]), {}).items()]
        if not found:
            raise UserError(
                f"{path}: entry {index} is for the image {image}, which this split lacks. "
                "Check --dataset, --root and --split."
            )
        if len(record := dict(found)) < len(found):
            raise UserError(
                f"{path}: entry {index} is for {image}, which several images are named. Give its "
                "folders too, as predicting on the whole data set's folder does."
            )
        yield f"entry {index}", entry, record
