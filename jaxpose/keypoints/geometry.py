"""Affine maps [2, 3] between an image and a crop. Points are x, y, with centres at integers."""

import numpy as np


def crop_transform(
    box: np.ndarray,
    size: tuple[int, int],
    padding: float,
    stretch: float = 1.0,
    degrees: float = 0.0,
    mirror: bool = False,
    unbiased: bool = True,
) -> np.ndarray:
    """Image to crop, for a box x, y, w, h grown to the crop's shape and by `padding`.

    The picture may be distorted by up to `stretch`, so that the box need grow less.
    In UDP's `unbiased` form, the grown box's edges land on the centres of the outermost pixels.
    In the other, its far edges land one pixel further.
    """
    height, width = size
    # A flat or empty box still gives a usable crop.
    share = np.maximum(box[2:], 1.0) / [width, height]
    span = padding * np.maximum(share, share.max() / stretch) * [width, height]
    last = np.array([width, height]) - unbiased
    scale = last / span * [-1 if mirror else 1, 1]
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = scale[:, None] * np.array([[cos, -sin], [sin, cos]])
    return np.column_stack([linear, last / 2 - linear @ (box[:2] + box[2:] / 2)])


def apply(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ transform[:, :2].T + transform[:, 2]


def invert(transform: np.ndarray) -> np.ndarray:
    linear = np.linalg.inv(transform[:, :2])
    return np.column_stack([linear, -linear @ transform[:, 2]])


def bounding_box(points: np.ndarray) -> np.ndarray:
    """[N, 2] -> x, y, w, h."""
    return np.concatenate([points.min(0), np.ptp(points, axis=0)])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Boxes [N, 4] and [M, 4] -> each pair's intersection over union, [N, M]."""
    a, b = first[:, None], second[None]
    ends = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = np.maximum(ends - np.maximum(a[..., :2], b[..., :2]), 0).prod(-1)
    return shared / np.maximum(a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared, 1e-9)


def rotated_box(box: np.ndarray, degrees: float, pivot: np.ndarray) -> np.ndarray:
    """The upright box around one that is turned clockwise, as labelling tools allow."""
    if not degrees:
        return box
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    corners = box[:2] + box[2:] * [[0, 0], [1, 0], [1, 1], [0, 1]] - pivot
    return bounding_box(corners @ [[cos, sin], [-sin, cos]] + pivot)
