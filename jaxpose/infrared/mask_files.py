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
from jaxpose.formats.images import SUFFIXES, read_image
from jaxpose.formats.pairs import folded_names, matches, names_in
from jaxpose.formats.results import score_of
from jaxpose.infrared.levels import BACKGROUND, COOL, HOT, WARM, Picture, Thing, level_map, level_of
from jaxpose.keypoints.geometry import bounding_box

LEAST_SCORE = 0.5  # of an entry in a results file

_MSRS = np.uint8([BACKGROUND, WARM, HOT, *[COOL] * 6])  # by label: nothing, car, person, bike...
_MSRS_FORM = "In MSRS's form, each pixel is 0 for nothing, 1 for a car, 2 for a person, or 3 to 8."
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
        files = matches((picture.name for picture in pictures), self.folder).values()
        if not any(_labels(path).max() > 1 for path in _label_files(self).values()):
            raise UserError(f"{min(files)} and the rest hold only 0 and 1. {_MSRS_FORM}")

    def __call__(self, image: np.ndarray, picture: Picture) -> np.ndarray:
        labels = _labels(path := _label_files(self)[picture.name.casefold()])
        _check_size(path, labels.shape, image, picture)
        return _MSRS[labels]


def _labels(path: Path) -> np.ndarray:
    pixels = read_image(path)
    with Image.open(path) as file:
        labels = np.asarray(file)[..., None] if file.mode == "P" else pixels
    if labels.dtype.kind != "u" or labels.max() >= len(_MSRS) or np.ptp(labels, axis=2).any():
        raise UserError(f"{path} is not a label image. {_MSRS_FORM}")
    return labels[..., 0]


class _Entry(NamedTuple):
    things: list[Thing]
    size: tuple[int, ...] | None = None


@dataclass(frozen=True)
class CocoMasks:
    """Instances are matched to images by name, and results by id or by the number in the name."""

    path: Path
    identity: str

    def check(self, pictures: Sequence[Picture]) -> None:
        absent, owners = [], {}
        for picture in pictures:
            if (entry := self._entry(picture)) is None:
                absent.append(picture.name)
            elif (other := owners.setdefault(id(entry), picture.name)) != picture.name:
                raise UserError(
                    f"{self.path} has one entry for both {other} and {picture.name}. "
                    "Give each entry a `file_name` with its folder."
                )
        # Results leave out the images in which nothing was found.
        if absent and (_parsed(self)[1] or len(absent) == len(pictures)):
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
        stem = name.rpartition("/")[2]
        keys = [name, stem] + [f"*/{stem}"] * (stem == name)
        if not complete and picture.image_id is not None:
            keys.insert(0, _name_key(coco.id_key(picture.image_id)))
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
    return folded_names(masks.folder)


@functools.lru_cache(2)
def _parsed(masks: CocoMasks) -> tuple[dict[str, _Entry], bool]:
    """The entries by key, and whether they list every image."""
    document = read_json(masks.path)
    complete = not isinstance(document, list)
    entries = (_instances if complete else _results)(masks.path, document)
    corners = (x.box[:2] + x.box[2:] for entry in entries.values() for x in entry.things)
    if 0 < max((corner.max() for corner in corners), default=0) <= 2:
        raise UserError(
            f"{masks.path} seems to hold shares of the image. COCO's format is in pixels."
        )
    # An image given without its folders is found too, where just one entry has its name.
    stems: dict[str, list[_Entry]] = {}
    for name, entry in entries.items():
        stems.setdefault(f"*/{name.rpartition('/')[2]}", []).append(entry)
    return entries | {stem: found[0] for stem, found in stems.items() if len(found) == 1}, complete


def _instances(path: Path, document: Any) -> dict[str, _Entry]:
    entries, by_id = {}, {}
    with coco.naming(path, "the top level"):
        # By name, as exporters number the categories in their own ways.
        names = {coco.id_key(x["id"]): str(x["name"]) for x in document["categories"]}
        levels = {key: level_of(name) for key, name in names.items()}
        for image in document["images"]:
            entry = by_id[coco.id_key(image["id"])] = _Entry([], coco.stated_size(image))
            if entries.setdefault(name := _name_key(image["file_name"]), entry) is not entry:
                raise ValueError(f"two images are named {name}")
        annotations = list(document["annotations"])
    if "person" not in {name.strip().casefold() for name in names.values()}:
        raise UserError(f"{path} has no category named `person`. Rename the one for people.")
    for index, annotation in enumerate(annotations):
        with coco.naming(path, f"annotation {index}"):
            image_id, category = (coco.id_key(annotation[x]) for x in ("image_id", "category_id"))
            if image_id not in by_id or category not in levels:
                raise ValueError("its image or its category is not listed")
            by_id[image_id].things.append(_thing(annotation, levels[category]))
    return entries


def _results(path: Path, document: list[Any]) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for index, result in enumerate(document):
        with coco.naming(path, f"entry {index}"):
            if (category := int(result["category_id"])) not in _COCO_IDS:
                raise ValueError(f"its category is {category}, and COCO's go from 1 (person) to 90")
            key = _name_key(result.get("file_name") or coco.id_key(result["image_id"]))
            things = entries.setdefault(key, _Entry([])).things
            if score_of(result.get("score", 1)) >= LEAST_SCORE:
                things.append(_thing(result, level_of(category)))
    return entries


def _thing(entry: Any, level: int) -> Thing:
    outline = coco.outline(entry.get("segmentation"))
    if entry.get("bbox") or not outline:
        return Thing(level, coco.box(entry["bbox"]), outline)
    points = np.vstack(outline) if isinstance(outline, list) else np.zeros((1, 2))
    return Thing(level, bounding_box(points), outline)


def _name_key(file_name: str) -> str:
    path = PurePosixPath(file_name.replace("\\", "/").casefold())
    return str(path.with_suffix("") if path.suffix in SUFFIXES else path)
