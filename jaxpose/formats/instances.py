"""A COCO file of annotations or results, for loose images that are known only by their names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats import coco, table
from jaxpose.formats.files import read_json
from jaxpose.formats.findings import naming
from jaxpose.formats.folder import folded, stem_of
from jaxpose.formats.record import Id
from jaxpose.formats.results import PERSON, score_of
from jaxpose.keypoints.geometry import bounding_box

_COCO_IDS = range(1, 91)


class Picture(NamedTuple):
    """What a file may know an image by."""

    name: str  # its path within its folder, without the suffix
    image_id: Id | None = None


class Instance(NamedTuple):
    category: int | str  # COCO's id in results, and a name in annotations
    box: np.ndarray
    outline: Any
    score: float
    crowd: bool
    modality: str | None
    frame: int | None  # of a video

    @property
    def is_person(self) -> bool:
        return self.category in (PERSON, "person")


class Entry(NamedTuple):
    instances: list[Instance]
    image_id: Id | None = None
    size: tuple[int, ...] | None = None


class Instances:
    """Annotations are matched to images by name, and results by id or by the number in the name."""

    def __init__(self, path: Path) -> None:
        document = read_json(path)
        self.path, self.lists_every_image = path, not isinstance(document, list)
        entries = (_annotations if self.lists_every_image else _results)(path, document)
        corners = (x.box[:2] + x.box[2:] for entry in entries.values() for x in entry.instances)
        if 0 < max((corner.max() for corner in corners), default=0) <= 2:
            raise UserError(
                f"{path} seems to hold shares of the image. COCO's format is in pixels."
            )
        # An image given without its folders is found too, where just one entry has its name.
        stems: dict[str, list[Entry]] = {}
        for name, entry in entries.items():
            stems.setdefault(f"*/{name.rpartition('/')[2]}", []).append(entry)
        self._entries = entries | {stem: x[0] for stem, x in stems.items() if len(x) == 1}

    def check(self, pictures: Sequence[Picture], remedy: str) -> None:
        """Refuses pictures that it is not meant for."""
        absent, owners = [], {}
        for picture in pictures:
            if (entry := self._find(picture)) is None:
                absent.append(picture.name)
            elif (other := owners.setdefault(id(entry), picture.name)) != picture.name:
                raise UserError(
                    f"{self.path} has one entry for both {other} and {picture.name}. "
                    "Give each entry a `file_name` with its folder."
                )
        # Results leave out the images in which nothing was found.
        if absent and (self.lists_every_image or len(absent) == len(pictures)):
            raise UserError(
                f"{self.path} says nothing of {len(absent)} of the {len(pictures)} images, such "
                f"as {absent[0]}. {remedy}"
            )

    def __len__(self) -> int:
        return len(self._entries)

    def entry(self, picture: Picture, size: tuple[int, ...]) -> Entry:
        """`size` is the image's height and width."""
        entry = self._find(picture) or Entry([])
        run_lengths = [x.outline["size"] for x in entry.instances if isinstance(x.outline, dict)]
        for stated in filter(None, [entry.size, *run_lengths]):
            check_labelled_size(self.path, stated, size, picture)
        return entry

    def _find(self, picture: Picture) -> Entry | None:
        name = folded(picture.name)
        stem = name.rpartition("/")[2]
        keys = [name, stem] + [f"*/{stem}"] * (stem == name)
        if not self.lists_every_image and picture.image_id is not None:
            keys.insert(0, stem_of(coco.id_key(picture.image_id)))
        elif not self.lists_every_image and (number := number_in(stem)) is not None:
            keys.append(str(number))
        return next((self._entries[key] for key in keys if key in self._entries), None)


def number_in(stem: str) -> int | None:
    """The id of an image that is named as COCO's are."""
    match = re.fullmatch(r"(?:coco_\w+_)?([0-9]{1,18})", stem.casefold())
    return int(match[1]) if match else None


def check_labelled_size(
    path: Path, stated: tuple[int, ...], size: tuple[int, ...], picture: Picture
) -> None:
    if stated != size:
        raise UserError(
            f"{path} has a size of {stated} (height, width) for {picture.name}, which is displayed "
            f"at {size}. It was resized or rotated since: restore the original."
        )


def _annotations(path: Path, document: Any) -> dict[str, Entry]:
    entries, by_id = {}, {}
    with naming(path, "the top level"):
        # By name, as exporters number the categories in their own ways.
        names = {
            coco.id_key(x["id"]): str(x["name"]).strip().casefold()
            for x in document.get("categories", ())
        }
        for image in document["images"]:
            entry = Entry([], image["id"], coco.stated_size(image))
            by_id[coco.id_key(image["id"])] = entry
            if entries.setdefault(name := stem_of(image["file_name"]), entry) is not entry:
                raise ValueError(f"two images are named {name}")
        annotations = list(document["annotations"])
        posed = any("keypoints" in annotation for annotation in annotations)
    if not posed and "person" not in names.values():
        raise UserError(f"{path} has no category named `person`. Rename the one for people.")
    for index, annotation in enumerate(annotations):
        with naming(path, f"annotation {index}"):
            has_joints = "keypoints" in annotation
            name = "person" if has_joints else names.get(coco.id_key(annotation["category_id"]))
            if (image_id := coco.id_key(annotation["image_id"])) not in by_id or name is None:
                raise ValueError("its image or its category is not listed")
            by_id[image_id].instances.append(_instance(annotation, name))
    return entries


def _results(path: Path, document: list[Any]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for index, result in enumerate(document):
        with naming(path, f"entry {index}"):
            if (category := int(result.get("category_id", PERSON))) not in _COCO_IDS:
                raise ValueError(f"its category is {category}, and COCO's go from 1 (person) to 90")
            key = stem_of(result.get("file_name") or coco.id_key(result["image_id"]))
            entry = entries.setdefault(key, Entry([], result.get("image_id")))
            entry.instances.append(_instance(result, category))
    return entries


def _instance(entry: Any, category: int | str) -> Instance:
    outline = coco.outline(entry.get("segmentation"))
    if entry.get("bbox") or not outline:
        box = table.box(entry["bbox"])
    else:
        box = bounding_box(np.vstack(outline) if isinstance(outline, list) else np.zeros((1, 2)))
    return Instance(
        category,
        box,
        outline,
        score_of(entry.get("score", 1)),
        bool(int(entry.get("iscrowd") or 0)),
        entry.get("modality"),
        None if entry.get("frame") is None else int(entry["frame"]),
    )
