"""The built-in source of masks: DETR finds the things, and their colours give their outlines."""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from jaxpose.data.preprocessing import Preprocessing
from jaxpose.formats.images import resized
from jaxpose.infrared.levels import Picture, Thing, level_map, level_of
from jaxpose.training.devices import compile_inference
from jaxpose.weights.detr import read_detr

DETECTOR = "facebook/detr-resnet-50"
LEAST_SCORE = 0.7
# Images are brought to about this area, and to sides of whole steps, so that few shapes compile.
_PIXELS, _STEP, _LONGEST = 512 * 640, 128, 1280

_LOADING = threading.Lock()


class Segmenter:
    identity = "segmenter 1"

    def check(self, pictures: Sequence[Picture]) -> None:
        _detector()  # so that a failed download is reported before any work

    def __call__(self, image: np.ndarray, picture: Picture) -> np.ndarray:
        boxes, categories = detect(image)
        return level_map(image, map(Thing, map(level_of, categories.tolist()), boxes))


def detect(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """RGB in [0, 1] -> boxes [N, 4] as x, y, w, h, and COCO's category ids [N]."""
    sides = np.array(image.shape[:2])
    steps = np.round(sides * np.sqrt(_PIXELS / sides.prod()) / _STEP).astype(int)
    size = tuple(np.clip(_STEP * steps, _STEP, _LONGEST).tolist())
    with _LOADING:
        run = _detector()
    logits, shares = (
        x[0] for x in run(Preprocessing(input_size=size).normalize(resized(image, size))[None])
    )
    chances = scipy.special.softmax(logits, axis=1)[:, :-1]
    kept = chances.max(1) >= LEAST_SCORE
    centres, extents = np.split(shares[kept] * np.tile(sides[::-1], 2), 2, axis=1)
    return np.hstack([centres - extents / 2, extents]), chances[kept].argmax(1)


@functools.cache
def _detector() -> Callable[..., tuple[np.ndarray, ...]]:
    return compile_inference(*read_detr(DETECTOR))
