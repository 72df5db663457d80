"""A translator with its masks and its seed: from a file's pixels to its infrared-style view."""

import dataclasses
import zlib
from dataclasses import dataclass
from pathlib import PurePosixPath

import cv2
import numpy as np

from jaxpose.formats.images import to_bytes
from jaxpose.formats.instances import Picture
from jaxpose.formats.record import Id, People
from jaxpose.infrared import Translator
from jaxpose.infrared.levels import HOT, Masks


@dataclass(frozen=True)
class ViewMaker:
    translator: Translator
    masks: Masks | None  # without them, the labelled people are all that is warm
    seed: int = 0

    def people(
        self, photograph: np.ndarray, picture: Picture, labelled: People | None = None
    ) -> People:
        """With their level map, if there are masks. Without labels, each hot patch is one."""
        levels = self.masks(photograph, picture) if self.masks else None
        if labelled:
            return dataclasses.replace(labelled, levels=levels)
        hot = np.zeros((1, 1), bool) if levels is None else levels == HOT
        patches = cv2.connectedComponentsWithStats(hot.astype(np.uint8))[2][1:].astype(np.float32)
        return People(
            ids=range(len(patches)),
            boxes=patches[:, :4],
            keypoints=np.zeros((len(patches), 0, 3), np.float32),
            areas=patches[:, 4],
            crowd=np.zeros(len(patches), bool),
            levels=levels,
        )

    def __call__(self, photograph: np.ndarray, people: People, file_name: str) -> np.ndarray:
        """float32 RGB in [0, 1] -> uint8 [H, W]. The seed and the name decide what is drawn."""
        rng = np.random.default_rng([self.seed, zlib.crc32(file_name.encode(errors="replace"))])
        return to_bytes(self.translator(photograph, people, rng))


def picture_of(file_name: str, image_id: Id) -> Picture:
    return Picture(str(PurePosixPath(file_name).with_suffix("")), image_id)
