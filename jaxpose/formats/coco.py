"""COCO keypoint annotations to frames."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.files import read_json
from jaxpose.formats.record import Frame, People
from jaxpose.keypoints.geometry import bounding_box
from jaxpose.keypoints.skeleton import COCO, Skeleton

AREA_PER_BOX = 0.53  # the share of its box that a COCO person's mask fills, on average


def read_coco(
    path: Path, images: Path, skeleton: Skeleton | None = None
) -> tuple[Skeleton, list[Frame]]:
    """Reads the labels and no image. A given `skeleton` overrides the file's categories."""
    return parse_coco(path, read_json(path), images, skeleton)


def parse_coco(
    path: Path, document: Any, images: Path, skeleton: Skeleton | None = None
) -> tuple[Skeleton, list[Frame]]:
    """`document` is what `path` holds."""
    with naming(path, "the top level"):
        by_image: dict[str, list[Any]] = {id_key(image["id"]): [] for image in document["images"]}
        if len(by_image) != len(document["images"]):
            raise ValueError("two images share one id")
        annotations = list(document["annotations"])
        other_things = set()
        if skeleton is None:
            skeleton, other_things = _skeleton(document.get("categories", []))

    for index, annotation in enumerate(annotations):
        with naming(path, f"annotation {index}"):
            if id_key(annotation.get("category_id")) in other_things:
                continue
            if (image_id := id_key(annotation["image_id"])) not in by_image:
                raise ValueError(f"the image id {image_id} is not under `images`")
            by_image[image_id].append(_person(annotation, index, len(skeleton)))

    frames = []
    for index, image in enumerate(document["images"]):
        with naming(path, f"image {index}"):
            file_name = image["file_name"].replace("\\", "/")
            frames.append(
                Frame(
                    image_id=image["id"],
                    file_name=file_name,
                    path=images / file_name,
                    size=stated_size(image),
                    people=_people(by_image[id_key(image["id"])], len(skeleton)),
                )
            )
    _check_labels(path, frames)
    return skeleton, frames


@contextmanager
def naming(path: Path, place: str, format_name: str = "COCO") -> Generator[None]:
    """Turns whatever a malformed entry raises into a message that says where it is."""
    try:
        yield
    except KeyError as error:
        raise UserError(
            f"{path}: {place} has no {error}, which {format_name}'s format needs."
        ) from error
    except (AttributeError, IndexError, TypeError, ValueError, UserError) as error:
        cause = str(error).removesuffix(".")
        raise UserError(f"{path}: {place} is not in {format_name}'s format: {cause}.") from error


def id_key(value: Any) -> str:
    """7, 7.0 and "7" are one id: ids that have passed through an array come back as floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def numbers(values: Any, count: int, field: str) -> np.ndarray:
    array = np.array(values, np.float32).ravel()
    if len(array) != count:
        raise ValueError(f"`{field}` has {len(array)} values, not {count}")
    if not np.isfinite(array).all():
        raise ValueError(f"`{field}` holds a value that is not a finite number")
    return array


def box(values: Any) -> np.ndarray:
    array = numbers(values, 4, "bbox")
    if min(array[2:]) < 0:
        raise ValueError("`bbox` is x, y, width, height, and has a negative size")
    return array


def stated_size(image: dict[str, Any]) -> tuple[int, int] | None:
    stated = image.get("height") and image.get("width")
    return (int(image["height"]), int(image["width"])) if stated else None


def _skeleton(categories: list[Any]) -> tuple[Skeleton, set[str]]:
    """The skeleton, and the ids of the categories that have none."""
    posed = [category for category in categories if category.get("keypoints")]
    if not posed:
        return COCO, set()
    if len(posed) > 1:
        raise ValueError("several categories have joints; keep one to a file")
    limbs = [(int(a), int(b)) for a, b in posed[0].get("skeleton") or ()]
    # COCO counts joints from 1 here, and some exporters from 0.
    first = 0 if any(0 in limb for limb in limbs) else 1
    skeleton = Skeleton.from_names(
        posed[0]["keypoints"], [(a - first, b - first) for a, b in limbs]
    )
    if pairs := posed[0].get("flip_pairs"):
        skeleton = skeleton.with_flip_pairs(pairs)
    return skeleton, {id_key(c["id"]) for c in categories} - {id_key(posed[0]["id"])}


def _person(annotation: dict[str, Any], index: int, joints: int) -> tuple[Any, ...]:
    values = annotation.get("keypoints") or [0] * (3 * joints)
    keypoints = numbers(values, 3 * joints, "keypoints").reshape(joints, 3)
    extent = box(annotation["bbox"]) if annotation.get("bbox") else None
    labelled = keypoints[:, 2] > 0
    # Exporters write a box of no size where they have none.
    if (extent is None or not extent[2:].any()) and labelled.any():
        extent = bounding_box(keypoints[labelled, :2])
    if extent is None:
        raise KeyError("bbox")
    (area,) = numbers(annotation.get("area") or 0, 1, "area")
    return (
        annotation.get("id", index),
        extent,
        keypoints,
        area if area > 0 else AREA_PER_BOX * extent[2] * extent[3],
        bool(int(annotation.get("iscrowd") or 0)),
        outline(annotation.get("segmentation")),
    )


def outline(segmentation: Any) -> Any:
    """Run lengths as they are, or polygons [P, 2]."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
        # pycocotools would fill the rest with whatever was in its memory.
        if isinstance(counts, list) and sum(counts) != height * width:
            raise ValueError("its run lengths do not add up to its size")
        return {"size": (height, width), "counts": counts}
    # Some tools write a single polygon without the list around it.
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [
        numbers(polygon, len(polygon) // 2 * 2, "segmentation").reshape(-1, 2)
        for polygon in polygons
    ]


def _people(rows: list[tuple[Any, ...]], joints: int) -> People:
    ids, boxes, keypoints, areas, crowd, outlines = zip(*rows, strict=True) if rows else [()] * 6
    return People(
        ids=ids,
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        keypoints=np.array(keypoints, np.float32).reshape(-1, joints, 3),
        areas=np.array(areas, np.float32),
        crowd=np.array(crowd, bool),
        outlines=outlines,
    )


def _check_labels(path: Path, frames: list[Frame]) -> None:
    if not any(len(frame.people.posed) for frame in frames):
        raise UserError(
            f"{path}: nobody has a labelled joint. It may hold boxes alone, or have every "
            "visibility at 0. Export it again with keypoints."
        )
    if not any((frame.people.keypoints[..., :2] > 2).any() for frame in frames):
        raise UserError(
            f"{path}: the joints look like shares of the image, from 0 to 1. "
            "COCO's format is in pixels: multiply them by each image's width and height."
        )
