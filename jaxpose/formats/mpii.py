"""MPII Human Pose: the usual JSON lists of people, and the validation split's MATLAB files.

All of them count pixels from 1.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from jaxpose.errors import UserError
from jaxpose.formats.findings import naming
from jaxpose.formats.record import Frame, People, Split
from jaxpose.formats.results import Pose
from jaxpose.formats.table import AREA_PER_BOX, numbers
from jaxpose.keypoints.skeleton import MPII

BOX_PER_SCALE = 200
HEAD_PER_DIAGONAL = 0.6
TRUTH = ("pos_gt_src", "jnt_missing", "headboxes_src")

_FORMAT = "MPII"


def read_people(path: Path, entries: Sequence[Any], images: Path) -> list[Frame]:
    """`entries` is the JSON list that `path` holds."""
    by_image: dict[str, list[tuple[int, np.ndarray, np.ndarray]]] = {}
    for index, entry in enumerate(entries):
        with naming(path, f"person {index}", _FORMAT):
            joints = numbers(entry["joints"], 2 * len(MPII), "joints").reshape(-1, 2)
            labelled = numbers(entry["joints_vis"], len(MPII), "joints_vis") > 0
            centre, (scale,) = (
                numbers(entry["center"], 2, "center"),
                numbers(entry["scale"], 1, "scale"),
            )
            if centre[0] != -1:
                centre[1] += 15 * scale  # or the crop would cut off the feet
            side = np.full(2, BOX_PER_SCALE * scale)
            row = index, np.append(centre - 1 - side / 2, side), _keypoints(joints, labelled)
            by_image.setdefault(entry["image"].replace("\\", "/"), []).append(row)
    return [
        Frame(
            image_id=name,
            file_name=name,
            path=images / name,
            people=_people(*zip(*rows, strict=True)),
        )
        for name, rows in by_image.items()
    ]


def read_truth(path: Path) -> list[People]:
    """Each person alone, with a head size and no box."""
    joints, missing, heads = _read_matlab(path, TRUTH)
    with naming(path, "the truth", _FORMAT):
        count = missing.shape[-1]
        if (joints.shape, heads.shape) != ((len(MPII), 2, count), (2, 2, count)):
            raise ValueError(f"its arrays have the shapes {joints.shape} and {heads.shape}")
        sizes = HEAD_PER_DIAGONAL * np.linalg.norm(heads[1] - heads[0], axis=0)
        return [
            dataclasses.replace(
                _people([i], [np.zeros(4)], [_keypoints(joints[..., i], missing[:, i] == 0)]),
                head_sizes=sizes[i : i + 1],
            )
            for i in range(count)
        ]


def holds_truth(path: Path) -> bool:
    with path.open("rb") as file:
        is_matlab = file.read(10) == b"MATLAB 5.0"
    return is_matlab and TRUTH[0] in {name for name, *_ in _matlab(scipy.io.whosmat, path)}


def read_predictions(path: Path, split: Split, modality: str) -> list[Pose]:
    """`preds`, with a row for each record."""
    records = split.records
    (joints,) = _read_matlab(path, ["preds"])
    if joints.shape[:2] != (len(records), len(MPII)) or joints.shape[2:] not in ((2,), (3,)):
        raise UserError(
            f"{path}: `preds` has the shape {joints.shape}, and the truth needs "
            f"{(len(records), len(MPII), 2)}: one row for each person, in its order."
        )
    if not np.isfinite(joints).all():
        raise UserError(f"{path}: `preds` holds a value that is not a finite number.")
    return [
        Pose(
            modality,
            record[modality].image_id,
            np.column_stack([row[:, :2] - 1, np.ones(len(row))]),
            1.0,
        )
        for record, row in zip(records, joints, strict=True)
    ]


def _keypoints(joints: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    return np.where(labelled[:, None], np.column_stack([joints - 1, np.full(len(joints), 2)]), 0)


def _people(ids: Sequence[int], boxes: Sequence[Any], keypoints: Sequence[Any]) -> People:
    extents = np.array(boxes, np.float32)
    return People(
        ids=ids,
        boxes=extents,
        keypoints=np.array(keypoints, np.float32),
        areas=AREA_PER_BOX * extents[:, 2:].prod(1),
        crowd=np.zeros(len(ids), bool),
    )


def _read_matlab(path: Path, names: Sequence[str]) -> list[np.ndarray]:
    arrays = _matlab(scipy.io.loadmat, path, variable_names=names)
    with naming(path, "the file", _FORMAT):
        return [np.asarray(arrays[name], np.float64) for name in names]


def _matlab(read: Any, path: Path, **options: Any) -> Any:
    with path.open("rb") as file:
        try:
            return read(file, **options)
        except Exception as error:  # SciPy raises five kinds for a damaged file
            raise UserError(
                f"{path} cannot be read as a MATLAB file ({error}). "
                "Copy it again, or save it with -v7 if it is of version 7.3."
            ) from error
