"""Poses drawn on pictures."""

import cv2
import numpy as np

from jaxpose.keypoints.skeleton import Skeleton

COLOURS = {"left": (0, 190, 255), "right": (255, 150, 0), "centre": (120, 230, 90)}
TRUTH = (255, 255, 255)
_FRACTION = 4  # bits of sub-pixel position


def draw_pose(
    canvas: np.ndarray, joints: np.ndarray, skeleton: Skeleton, shown: np.ndarray
) -> None:
    """Draws the `shown` [K] of `joints` [K, 2] on 8-bit RGB, with a colour for each side."""
    sides, points = skeleton.sides, _points(joints)
    for a, b in skeleton.limbs:
        if shown[a] and shown[b]:
            colour = COLOURS[sides[a] if sides[a] == sides[b] else "centre"]
            cv2.line(canvas, points[a], points[b], colour, 1, cv2.LINE_AA, _FRACTION)
    for joint in np.flatnonzero(shown):
        cv2.circle(
            canvas, points[joint], 2 << _FRACTION, COLOURS[sides[joint]], -1, cv2.LINE_AA, _FRACTION
        )


def draw_truth(canvas: np.ndarray, joints: np.ndarray) -> None:
    for point in _points(joints):
        cv2.circle(canvas, point, 4 << _FRACTION, TRUTH, 1, cv2.LINE_AA, _FRACTION)


def _points(joints: np.ndarray) -> list[tuple[int, int]]:
    fixed = np.round(np.clip(joints, -1e6, 1e6) * 2**_FRACTION).astype(int)
    return [(x, y) for x, y in fixed.tolist()]
