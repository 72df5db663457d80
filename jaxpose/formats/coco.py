"""COCO keypoint annotations, as COCO itself, Roboflow and CVAT write them."""

from pathlib import Path
from typing import Any

from jaxpose.formats.files import read_json
from jaxpose.formats.findings import Findings, id_note, naming
from jaxpose.formats.images import MAX_PIXELS
from jaxpose.formats.record import Frame
from jaxpose.formats.table import Listed, Table, numbers
from jaxpose.keypoints.skeleton import COCO, Skeleton


def read_coco(
    path: Path, images: Path, skeleton: Skeleton | None = None
) -> tuple[Skeleton, list[Frame]]:
    """Reads the labels and no image. A given `skeleton` overrides the file's categories."""
    return parse_coco(path, read_json(path), images, skeleton)


def parse_coco(
    path: Path, document: Any, images: Path, skeleton: Skeleton | None = None
) -> tuple[Skeleton, list[Frame]]:
    """`document` is what `path` holds."""
    table = coco_table(path, document, findings := Findings(), skeleton)
    findings.refuse_faults()
    table.check(findings)
    findings.refuse_faults()
    return table.skeleton, [
        Frame(
            image_id=x.name if x.image_id is None else x.image_id,
            file_name=x.name,
            path=images / x.name,
            size=x.size,
            people=people,
        )
        for x, people in zip(table.images, table.people(findings), strict=True)
    ]


def coco_table(
    path: Path,
    document: Any,
    findings: Findings,
    skeleton: Skeleton | None = None,
    published: bool = True,
) -> Table:
    """A `published` data set keeps its areas and crowds as they are, and gives its outlines."""
    with naming(path, "the top level"):
        images, annotations = list(document["images"]), list(document["annotations"])
        places = {id_key(image["id"]): index for index, image in enumerate(images)}
        if len(places) != len(images):
            raise ValueError("two images share one id")
        other_things: set[str] = set()
        if skeleton is None:
            skeleton, other_things = _skeleton(document.get("categories") or [], annotations)
    table = Table(path, "COCO", skeleton)
    for index, image in enumerate(images):
        table.images.append(Listed("", index))
        with findings.collecting(), naming(path, f"image {index}{id_note(image)}"):
            if type(image["id"]) not in (int, float, str):
                raise ValueError("an id is a number or a text")
            name, size = image["file_name"].replace("\\", "/"), stated_size(image)
            table.images[-1] = Listed(name, image["id"], size, modality=image.get("modality"))
    nothing = [0] * 3 * len(skeleton)
    from_roboflow = path.name.lower() == "_annotations.coco.json"
    from_roboflow |= any(".rf." in image.name for image in table.images[:1])
    for index, entry in enumerate(annotations):
        with findings.collecting(), naming(path, f"annotation {index}{id_note(entry)}"):
            if other_things and id_key(entry.get("category_id")) in other_things:
                findings.left_out["annotations of categories without joints"] += 1
                continue
            if (image_id := id_key(entry["image_id"])) not in places:
                raise ValueError(f"the image id {image_id} is not under `images`")
            keypoints, extent = entry.get("keypoints") or nothing, entry.get("bbox")
            area, crowd = entry.get("area"), _is_set(entry.get("iscrowd"))
            if not published:
                shown = len(keypoints) // 3 - keypoints[2::3].count(0)
                if entry.get("num_keypoints") != shown:
                    findings.derived["`num_keypoints`, counted anew"] += 1
                if entry.get("iscrowd") is None or (crowd and shown):
                    findings.derived["`iscrowd`, as false for anyone with joints"] += 1
                    crowd = False
                # These two tools write the box's area, which would loosen OKS.
                if (from_roboflow or "attributes" in entry) and not entry.get("segmentation"):
                    area = 0
            shape = outline(entry.get("segmentation")) if published else None
            table.add_person(
                places[image_id], keypoints, extent, entry.get("id", index), area, crowd, shape
            )
    return table


def id_key(value: Any) -> str:
    """7, 7.0 and "7" are one id: ids that have passed through an array come back as floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def stated_size(image: Any) -> tuple[int, int] | None:
    height, width = image.get("height"), image.get("width")
    size = (int(float(height)), int(float(width))) if height and width else None
    if size and not 0 <= min(size) <= max(size) <= MAX_PIXELS:
        raise ValueError(f"its size is {size}")
    return size if size and min(size) else None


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


def _is_set(flag: Any) -> bool:
    return bool(flag) and str(flag).lower() not in ("0", "false")


def _skeleton(categories: list[Any], annotations: list[Any]) -> tuple[Skeleton, set[str]]:
    """The skeleton, and the ids of the categories that have none."""
    posed = [category for category in categories if category.get("keypoints")]
    if not posed:
        return COCO, set()
    if any(category["keypoints"] != posed[0]["keypoints"] for category in posed):
        used = {id_key(annotation.get("category_id")) for annotation in annotations}
        posed = [category for category in posed if id_key(category["id"]) in used] or posed
    if any(category["keypoints"] != posed[0]["keypoints"] for category in posed):
        raise ValueError("its categories have different joints; keep one skeleton to a file")
    limbs = [(int(a), int(b)) for a, b in posed[0].get("skeleton") or ()]
    # COCO counts joints from 1 here, and some exporters from 0.
    first = 0 if any(0 in limb for limb in limbs) else 1
    # Limbs are only drawn, and a tool may keep those of a deleted joint.
    joints = range(first, first + len(names := posed[0]["keypoints"]))
    limbs = [(a - first, b - first) for a, b in limbs if a in joints and b in joints]
    skeleton = Skeleton.from_names(names, limbs)
    if pairs := posed[0].get("flip_pairs"):
        skeleton = skeleton.with_flip_pairs(pairs)
    if flip := posed[0].get("flip_idx") or posed[0].get("flip_indices"):
        skeleton = skeleton.with_flip(flip)
    return skeleton, {id_key(x["id"]) for x in categories} - {id_key(x["id"]) for x in posed}
