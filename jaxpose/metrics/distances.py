"""The MHFCL paper's scores: MPJPE, PCK, PCKh and PCP. It defines none, so these are the usual."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from jaxpose.formats.record import Frame
from jaxpose.formats.results import Pose
from jaxpose.keypoints.skeleton import Skeleton

DISTANCES = ("MPJPE", "PCK@10", "PCK@50", "PCKh", "PCP")

_LIMBS = [
    (f"{side}_{a}", f"{side}_{b}")
    for a, b in (("shoulder", "elbow"), ("elbow", "wrist"), ("hip", "knee"), ("knee", "ankle"))
    for side in ("left", "right")
]
_FACE = ("nose", "left_eye", "right_eye", "left_ear", "right_ear")


def distances(frames: Sequence[Frame], poses: Sequence[Pose], skeleton: Skeleton) -> dict[str, Any]:
    """MPJPE in pixels and the rest in percent, or None where nobody can be scored.

    `skipped` counts the people whom each one leaves out. Someone without a pose is left out of
    MPJPE, and is wrong in the others.
    """
    truth, errors = _matched(frames, poses, len(skeleton))
    # A last column of NaN stands for any joint that the skeleton lacks.
    truth = np.pad(truth, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    padded = np.pad(errors, [(0, 0), (0, 1)], constant_values=np.nan)

    def column(*names: str) -> int:
        return next((i for i in map(skeleton.find, names) if i is not None), -1)

    def point(*names: str) -> np.ndarray:
        return truth[:, column(*names)]

    torso = _length(point("left_shoulder") - point("right_hip"))
    if column("head", "head_top") >= 0 and column("neck", "upper_neck") >= 0:
        head = _length(point("head", "head_top") - point("neck", "upper_neck"))
    else:
        face = np.ma.masked_invalid([point(name) for name in _FACE]).mean(0).filled(np.nan)
        head = _length(face - (point("left_shoulder") + point("right_shoulder")) / 2)
    a, b = np.transpose([(column(a), column(b)) for a, b in _LIMBS])
    limbs = _length(truth[:, a] - truth[:, b])

    found = errors[np.isfinite(errors)]
    scores: dict[str, Any] = {"MPJPE": float(found.mean()) if found.size else None}
    for percent in (10, 50):
        scores[f"PCK@{percent}"] = _share(errors, percent / 100 * torso[:, None])
        scores[f"PCK@{percent}px"] = _share(errors, np.array(percent))
    scores["PCKh"] = _share(errors, head[:, None] / 2)
    scores["PCP"] = _share(np.maximum(padded[:, a], padded[:, b]), limbs / 2)
    usable = {
        "MPJPE": np.isfinite(errors).any(1),
        "PCK": torso > 0,
        "PCKh": head > 0,
        "PCP": (limbs > 0).any(1),
    }
    return scores | {"skipped": {name: int((~x).sum()) for name, x in usable.items()}}


def _matched(
    frames: Sequence[Frame], poses: Sequence[Pose], joints: int
) -> tuple[np.ndarray, np.ndarray]:
    """Everyone's joints [N, K, 2] and errors [N, K]: NaN if unlabelled, and inf without a pose."""
    by_image = defaultdict(list)
    for pose in sorted(poses, key=lambda pose: -pose.score):
        by_image[pose.image_id].append(pose.keypoints[:, :2])
    truths, errors = [], []
    for frame in frames:
        keypoints = frame.people.keypoints[frame.people.posed].astype(np.float64)
        truth = np.where(keypoints[..., 2:] > 0, keypoints[..., :2], np.nan)
        # Only the surest poses take part, or a heap of guesses would flatter the score.
        found = np.reshape(by_image[frame.image_id][: len(truth)], (-1, joints, 2))
        apart = _length(truth[:, None] - found)
        people, chosen = scipy.optimize.linear_sum_assignment(np.nanmean(apart, axis=2))
        error = truth[..., 0] * 0 + np.inf
        error[people] = apart[people, chosen]
        truths.append(truth)
        errors.append(error)
    return np.concatenate(truths), np.concatenate(errors)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def _share(errors: np.ndarray, limits: np.ndarray) -> float | None:
    counted = ~np.isnan(errors) & (limits > 0)
    return 100 * float((errors <= limits)[counted].mean()) if counted.any() else None
