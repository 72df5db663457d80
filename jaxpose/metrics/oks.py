"""COCO's keypoint AP and AR, through pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxpose.formats.record import Frame
from jaxpose.formats.results import PERSON, Pose
from jaxpose.keypoints.geometry import bounding_box
from jaxpose.keypoints.skeleton import Skeleton

_POSITIONS = {"AP": 0, "AP50": 1, "AP75": 2, "AR": 5}  # in pycocotools' summary


def average_precision(
    frames: Sequence[Frame], poses: Sequence[Pose], skeleton: Skeleton
) -> dict[str, float | None]:
    """In percent, or None where nobody is labelled. Poses in other images are left out."""
    # pycocotools breaks ties between scores by image id, so the new numbers keep that order.
    ids = sorted((frame.image_id for frame in frames), key=lambda id: (isinstance(id, str), id))
    number = {image_id: index for index, image_id in enumerate(ids)}
    truth = [
        {
            "image_id": number[frame.image_id],
            "bbox": frame.people.boxes[person].tolist(),
            "area": float(frame.people.areas[person]),
            "iscrowd": int(frame.people.crowd[person]),
            "keypoints": keypoints.ravel().tolist(),
            "num_keypoints": int((keypoints[:, 2] > 0).sum()),
        }
        for frame in frames
        for person, keypoints in enumerate(frame.people.keypoints)
    ]
    found = [
        {
            "image_id": number[pose.image_id],
            "area": float(bounding_box(pose.keypoints[:, :2])[2:].prod()),
            "keypoints": pose.keypoints.ravel().tolist(),
            "score": pose.score,
        }
        for pose in poses
        if pose.image_id in number
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_index(truth, len(ids)), _index(found, len(ids)), "keypoints")
        evaluation.params.kpt_oks_sigmas = np.array(skeleton.sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    summary = evaluation.stats
    return {
        name: 100 * float(summary[i]) if summary[i] >= 0 else None for name, i in _POSITIONS.items()
    }


def _index(annotations: list[dict[str, Any]], images: int) -> COCO:
    index: Any = COCO()
    index.dataset = {
        "images": [{"id": number} for number in range(images)],
        "categories": [{"id": PERSON}],
        # From 1, because pycocotools takes the id 0 to mean unmatched.
        "annotations": [a | {"id": i, "category_id": PERSON} for i, a in enumerate(annotations, 1)],
    }
    index.createIndex()
    return index
