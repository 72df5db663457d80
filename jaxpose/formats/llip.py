"""LLIP's labels: COCO's format, with a few more fields, and with boxes that may be left out."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxpose.errors import UserError
from jaxpose.formats import coco
from jaxpose.formats.files import read_json
from jaxpose.formats.findings import naming
from jaxpose.formats.images import displayed_size
from jaxpose.formats.record import Frame
from jaxpose.formats.table import AREA_PER_BOX, numbers
from jaxpose.keypoints.geometry import bounding_box
from jaxpose.keypoints.skeleton import Skeleton

TAGS = ("sequence", "frame", "scene", "subject", "mean_intensity")


def read_llip(path: Path, images: Path) -> tuple[Skeleton, list[Frame]]:
    """`images` holds a folder for each sequence."""
    document = read_json(path)
    with naming(path, "the top level"):
        if not any(category.get("keypoints") for category in document.get("categories", ())):
            raise UserError(
                "LLIP's joints need not be COCO's, so name them under `keypoints` in `categories`"
            )
        entries = {coco.id_key(image["id"]): image for image in document["images"]}
        annotations = list(document["annotations"])
    tags, spatial = {}, {key: [] for key in entries}
    for index, (key, image) in enumerate(entries.items()):
        with naming(path, f"image {index}"):
            image["file_name"] = _within_split(image, images)
            tags[key] = {"sequence": str(Path(image["file_name"]).parent)}
            tags[key] |= {name: image[name] for name in TAGS if image.get(name) is not None}
            if "mean_intensity" in tags[key]:
                numbers(image["mean_intensity"], 1, "mean_intensity")
                tags[key]["mean_intensity"] = float(image["mean_intensity"])
    for index, annotation in enumerate(annotations):
        with naming(path, f"annotation {index}"):
            if (key := coco.id_key(annotation["image_id"])) in entries:
                spatial[key].append(annotation.get("keypoints_3d"))
                if not any(annotation.get("bbox") or ()):
                    _fill_frame(annotation, entries[key], images)
    skeleton, frames = coco.parse_coco(path, document, images)
    return skeleton, [
        dataclasses.replace(
            frame, tags=tags[key] | ({"keypoints_3d": spatial[key]} if any(spatial[key]) else {})
        )
        for frame, key in zip(frames, entries, strict=True)
    ]


def _within_split(image: dict[str, Any], images: Path) -> str:
    """A name may start at the root, at `images/`, at the split's folder or at the sequence's."""
    name = image["file_name"].replace("\\", "/").removeprefix("images/")
    name = name.removeprefix(f"{images.name}/")
    bare = "/" not in name and image.get("sequence") is not None and not (images / name).exists()
    return f"{image['sequence']}/{name}" if bare else name


def _fill_frame(annotation: dict[str, Any], image: dict[str, Any], images: Path) -> None:
    height, width = coco.stated_size(image) or displayed_size(images / image["file_name"])
    annotation["bbox"] = [0, 0, width, height]
    values = annotation.get("keypoints") or []
    joints = numbers(values, len(values) // 3 * 3, "keypoints").reshape(-1, 3)
    # The whole frame's area would make OKS pass nearly any pose.
    if not annotation.get("area") and (labelled := joints[joints[:, 2] > 0, :2]).size:
        annotation["area"] = AREA_PER_BOX * float(bounding_box(labelled)[2:].clip(1).prod())
