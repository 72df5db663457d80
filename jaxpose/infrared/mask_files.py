"""Masks that somebody else made: a COCO file of instances or results, or MSRS's label images."""

import functools
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxpose.errors import UserError
from jaxpose.formats import coco
from jaxpose.formats.files import read_bytes, read_json
from jaxpose.formats.images import read_image
from jaxpose.formats.pairs import by_name, matches, names_in
from jaxpose.infrared.levels import BACKGROUND, COOL, HOT, WARM, Picture, Thing, level_map, level_of

LEAST_SCORE = 0.5  # of an entry in a results file

_MSRS = np.uint8([BACKGROUND, WARM, HOT, *[COOL] * 6])  # by label: nothing, car, person, bike...
_COCO_IDS = range(1, 91)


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
        matches((picture.name for picture in pictures), self.folder)

    def __call__(self, image: np.ndarray, picture: Picture) -> np.ndarray:
        pixels = read_image(path := _label_files(self)[picture.name.casefold()])
        with Image.open(path) as file:
            labels = np.asarray(file)[..., None] if file.mode == "P" else pixels
        _check_size(path, labels.shape[:2], image, picture)
        if labels.dtype.kind != "u" or labels.max() >= len(_MSRS) or np.ptp(labels, axis=2).any():
            raise UserError(
                f"{path} is not a label image in MSRS's form, where each pixel is a number from 0 "
                f"to {len(_MSRS) - 1}: 0 for the background, 1 for a car and 2 for a person."
            )
        return _MSRS[labels[..., 0]]


class _Entry(NamedTuple):
    things: list[Thing]
    size: tuple[int, ...] | None = None


@dataclass(frozen=True)
class CocoMasks:
    """Instances are matched to images by name, and results by id or by the number in the name."""

    path: Path
    identity: str

    def check(self, pictures: Sequence[Picture]) -> None:
        _, complete = _parsed(self)
        absent = [picture.name for picture in pictures if self._entry(picture) is None]
        # Results leave out the images in which nothing was found.
        if absent and (complete or len(absent) == len(pictures)):
            raise UserError(
                f"{self.path} says nothing of {len(absent)} of the {len(pictures)} images, such "
                f"as {absent[0]}. Give these images' own masks, or `segmenter`."
            )

    def __call__(self, image: np.ndarray, picture: Picture) -> np.ndarray:
        things, stated = self._entry(picture) or _Entry([])
        run_lengths = [x.outline["size"] for x in things if isinstance(x.outline, dict)]
        for size in filter(None, [stated, *run_lengths]):
            _check_size(self.path, size, image, picture)
        with coco.naming(self.path, f"a mask of {picture.name}"):
            return level_map(image, things)

    def _entry(self, picture: Picture) -> _Entry | None:
        entries, complete = _parsed(self)
        name = picture.name.casefold()
        keys = [name, stem := name.rpartition("/")[2]]
        if not complete and picture.image_id is not None:
            keys.insert(0, coco.id_key(picture.image_id).casefold())
        elif not complete and (number := re.fullmatch(r"(?:coco_\w+_)?0*(\d+)", stem)):
            keys.append(number[1])
        return next((entries[key] for key in keys if key in entries), None)


def _check_size(path: Path, size: tuple[int, ...], image: np.ndarray, picture: Picture) -> None:
    if size != image.shape[:2]:
        raise UserError(
            f"{path} has masks of {size} (height, width) for {picture.name}, which is displayed at "
            f"{image.shape[:2]}. It was resized or rotated since: restore the original."
        )


# The contents are cached here, and not in the objects, which travel to other processes.


@functools.lru_cache(2)
def _label_files(masks: MsrsMasks) -> dict[str, Path]:
    return {name.casefold(): path for name, path in by_name(names_in(masks.folder)).items()}


@functools.lru_cache(2)
def _parsed(masks: CocoMasks) -> tuple[dict[str, _Entry], bool]:
    """The entries by key, and whether they list every image."""
    document = read_json(masks.path)
    if isinstance(document, list):
        return _results(masks.path, document), False
    return _instances(masks.path, document), True


def _instances(path: Path, document: Any) -> dict[str, _Entry]:
    entries, by_id = {}, {}
    with coco.naming(path, "the top level"):
        # By name, as exporters number the categories in their own ways.
        levels = {
            coco.id_key(x["id"]): level_of(x["name"].strip().casefold())
            for x in document["categories"]
        }
        for image in document["images"]:
            entry = by_id[coco.id_key(image["id"])] = _Entry([], coco.stated_size(image))
            if entries.setdefault(name := _name_key(image["file_name"]), entry) is not entry:
                raise ValueError(f"two images are named {name}")
        annotations = list(document["annotations"])
    if HOT not in levels.values():
        raise UserError(f"{path} has no category named `person`. Rename the one for people.")
    for index, annotation in enumerate(annotations):
        with coco.naming(path, f"annotation {index}"):
            image_id, category = (coco.id_key(annotation[x]) for x in ("image_id", "category_id"))
            if image_id not in by_id or category not in levels:
                raise ValueError("its image or its category is not listed")
            by_id[image_id].things.append(_thing(annotation, levels[category]))
    # A name without its folders serves too, where just one image has it.
    stems: dict[str, list[_Entry]] = {}
    for name, entry in entries.items():
        stems.setdefault(name.rpartition("/")[2], []).append(entry)
    return {stem: found[0] for stem, found in stems.items() if len(found) == 1} | entries


def _results(path: Path, document: list[Any]) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for index, result in enumerate(document):
        with coco.naming(path, f"entry {index}"):
            if (category := int(result["category_id"])) not in _COCO_IDS:
                raise ValueError(f"its category is {category}, and COCO's go from 1 (person) to 90")
            named = result.get("file_name")
            key = _name_key(named) if named else coco.id_key(result["image_id"]).casefold()
            things = entries.setdefault(key, _Entry([])).things
            if float(result.get("score", 1)) >= LEAST_SCORE:
                things.append(_thing(result, level_of(category)))
    return entries


def _thing(entry: Any, level: int) -> Thing:
    outline = coco.outline(entry.get("segmentation"))
    return Thing(
        level, coco.box(entry.get("bbox") or [0] * 4 if outline else entry["bbox"]), outline
    )


def _name_key(file_name: str) -> str:
    return str(PurePosixPath(file_name.replace("\\", "/")).with_suffix("")).casefold()
