"""The built-in source of masks: DETR finds the things, and their colours give their outlines."""

from collections.abc import Sequence

import numpy as np

from jaxpose.formats.instances import Picture
from jaxpose.inference.detector import detect, load_detector
from jaxpose.infrared.levels import Thing, level_map, level_of

LEAST_SCORE = 0.7


class Segmenter:
    identity = "segmenter 1"

    def check(self, pictures: Sequence[Picture]) -> None:
        load_detector()  # so that a failed download is reported before any work

    def __call__(self, image: np.ndarray, picture: Picture) -> np.ndarray:
        boxes, chances = detect(image, image.shape[:2])
        kept = chances.max(1) >= LEAST_SCORE
        levels = map(level_of, chances[kept].argmax(1).tolist())
        return level_map(image, map(Thing, levels, boxes[kept]))
