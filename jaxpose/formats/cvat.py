"""CVAT's own XML, for images and for video, with skeletons."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.coco import stated_size
from jaxpose.formats.findings import Findings, naming
from jaxpose.formats.table import Listed, Table
from jaxpose.keypoints.geometry import bounding_box, rotated_box
from jaxpose.keypoints.skeleton import Skeleton

_FORMAT = "CVAT"


def cvat_table(path: Path, root: Element, findings: Findings) -> Table:
    if root.find(".//skeleton") is None:
        raise UserError(
            f"{path}: nobody has a skeleton. It may hold boxes or loose points alone, whose joints "
            "have no names. Label with a skeleton, and export it again."
        )
    with naming(path, "the top level", _FORMAT):
        table = Table(path, _FORMAT, _skeleton(root))
        images = [(_listed(image), list(image)) for image in root.iterfind("image")]
        images += _video_frames(root)
    for index, (listed, shapes) in enumerate(images):
        table.images.append(listed)
        boxes = {x.get("group_id"): x for x in shapes if x.tag == "box" and x.get("group_id")}
        people = [x for x in shapes if x.tag == "skeleton"]
        loose = [x for x in shapes if x.tag == "box" and not x.get("group_id")]
        used = set()
        for number, shape in enumerate(people, 1):
            with (
                findings.collecting(),
                naming(path, f"skeleton {number} of {listed.name}", _FORMAT),
            ):
                box = boxes.get(shape.get("group_id"))
                if box is None and len(people) == len(loose) == 1:
                    box = loose[0] if loose[0].get("label") == shape.get("label") else None
                extent = None if box is None else _extent(box)
                table.add_person(index, _keypoints(shape, table.skeleton), extent)
                used |= {shape, box}
        findings.left_out["shapes that belong to no skeleton"] += sum(x not in used for x in shapes)
    return table


def _skeleton(root: Element) -> Skeleton:
    kinds = {x.get("label") for x in (*root.iter("skeleton"), *root.iterfind("track[skeleton]"))}
    declared = defaultdict(list)
    for label in root.iterfind("meta//label[parent]"):
        if label.findtext("parent") in kinds:
            declared[label.findtext("parent")].append(label.findtext("name") or "")
    met = dict.fromkeys(x.attrib["label"] for x in root.iterfind(".//skeleton/points"))
    names, *others = [list(dict.fromkeys(x)) for x in declared.values()] or [list(met)]
    if any(other != names for other in others):
        raise ValueError("its skeletons have different joints; keep one skeleton to a file")
    drawings = (
        x.findtext("svg") for x in root.iterfind("meta//label") if x.findtext("name") in kinds
    )
    tags = [
        dict(re.findall(r'data-([\w-]{1,20})="([^"]*)"', tag))
        for tag in (next(drawings, "") or "").split("<")
    ]
    nodes = {
        x.get("node-id"): names.index(x["label-name"]) for x in tags if x.get("label-name") in names
    }
    ends = ((x.get("node-from", ""), x.get("node-to", "")) for x in tags)
    return Skeleton.from_names(names, [(nodes[a], nodes[b]) for a, b in ends if {a, b} <= {*nodes}])


def _listed(image: Element) -> Listed:
    return Listed(image.attrib["name"], None, stated_size(image), image.get("subset", ""))


def _video_frames(root: Element) -> list[tuple[Listed, list[Element]]]:
    """Only those in which something is shown."""
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise ValueError("it holds several tasks' videos; export it as CVAT for images")
    frames = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            shape.attrib = track.attrib | shape.attrib
            # A track ends on a shape that is wholly outside.
            if any(x.get("outside") != "1" for x in shape.findall("points") or [shape]):
                frames[int(shape.attrib["frame"])].append(shape)
    size = stated_size({x.tag: x.text for x in root.iterfind("meta//original_size/*")})
    return [(Listed(f"frame_{n:06}", None, size), frames[n]) for n in sorted(frames)]


def _keypoints(shape: Element, skeleton: Skeleton) -> list[float]:
    keypoints = [0.0] * 3 * len(skeleton)
    for point in shape.iterfind("points"):
        if (joint := skeleton.find(point.attrib["label"])) is None:
            raise ValueError(f"its joint {point.get('label')!r} is not among the labels")
        if "1" not in (point.get("outside"), shape.get("outside")):
            x, y = map(float, point.attrib["points"].split(","))
            keypoints[3 * joint : 3 * joint + 3] = x, y, 1 if point.get("occluded") == "1" else 2
    return keypoints


def _extent(box: Element) -> list[float]:
    corners = np.array([float(box.attrib[x]) for x in ("xtl", "ytl", "xbr", "ybr")]).reshape(2, 2)
    return rotated_box(
        bounding_box(corners), float(box.get("rotation", 0)), corners.mean(0)
    ).tolist()
