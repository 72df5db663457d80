"""Masks that somebody else made: a COCO file of instances or results, or MSRS's label images."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from jaxpose.errors import UserError
from jaxpose.formats.files import read_bytes
from jaxpose.formats.findings import naming
from jaxpose.formats.images import read_image
from jaxpose.formats.instances import Instances, Picture, check_labelled_size
from jaxpose.formats.pairs import folded_names, matches, names_in
from jaxpose.infrared.levels import BACKGROUND, COOL, HOT, WARM, Thing, level_map, level_of

LEAST_SCORE = 0.5  # of an entry in a results file

_MSRS = np.uint8([BACKGROUND, WARM, HOT, *[COOL] * 6])  # by label: nothing, car, person, bike...
_MSRS_FORM = "In MSRS's form, each pixel is 0 for nothing, 1 for a car, 2 for a person, or 3 to 8."


def open_mask_files(path: Path) -> "CocoMasks | MsrsMasks":
    digest = hashlib.sha256()
    for name, file in names_in(path) if path.is_dir() else [("", path)]:
        digest.update(name.encode() + read_bytes(file))
    kind, title = (MsrsMasks, "label images") if path.is_dir() else (CocoMasks, "COCO file")
    return kind(path.resolve(), f"{title} {digest.hexdigest()[:12]}")


@dataclass(frozen=True)
class MsrsMasks:
    folder: Path
    identity: str

    def check(self, pictures: Sequence[Picture]) -> None:
        files = matches((picture.name for picture in pictures), self.folder).values()
        if not any(_labels(path).max() > 1 for path in _label_files(self).values()):
            raise UserError(f"{min(files)} and the rest hold only 0 and 1. {_MSRS_FORM}")

    def __call__(self, image: np.ndarray, picture: Picture) -> np.ndarray:
        labels = _labels(path := _label_files(self)[picture.name.casefold()])
        check_labelled_size(path, labels.shape, image.shape[:2], picture)
        return _MSRS[labels]


def _labels(path: Path) -> np.ndarray:
    pixels = read_image(path)
    with Image.open(path) as file:
        labels = np.asarray(file)[..., None] if file.mode == "P" else pixels
    if labels.dtype.kind != "u" or labels.max() >= len(_MSRS) or np.ptp(labels, axis=2).any():
        raise UserError(f"{path} is not a label image. {_MSRS_FORM}")
    return labels[..., 0]


@dataclass(frozen=True)
class CocoMasks:
    path: Path
    identity: str

    def check(self, pictures: Sequence[Picture]) -> None:
        _parsed(self).check(pictures, "Give these images' own masks, or `segmenter`.")

    def __call__(self, image: np.ndarray, picture: Picture) -> np.ndarray:
        instances = _parsed(self).entry(picture, image.shape[:2]).instances
        sure = (x for x in instances if x.score >= LEAST_SCORE)
        with naming(self.path, f"a mask of {picture.name}"):
            return level_map(image, (Thing(level_of(x.category), x.box, x.outline) for x in sure))


# The contents are cached here, and not in the objects, which travel to other processes.


@functools.lru_cache(2)
def _label_files(masks: MsrsMasks) -> dict[str, Path]:
    return folded_names(masks.folder)


@functools.lru_cache(2)
def _parsed(masks: CocoMasks) -> Instances:
    return Instances(masks.path)
