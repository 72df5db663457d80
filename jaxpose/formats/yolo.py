"""Ultralytics' YOLO pose format: `data.yaml`, and a text file of rows for each image."""

import posixpath
import re
from pathlib import Path
from typing import Any

import yaml

from jaxpose.errors import UserError
from jaxpose.formats.files import MOST_NESTING, read_text, too_deep
from jaxpose.formats.findings import Findings, naming
from jaxpose.formats.folder import SPLIT_WORDS, Folder, endings_of, folded
from jaxpose.formats.images import displayed_size
from jaxpose.formats.table import Listed, Table
from jaxpose.keypoints.skeleton import COCO, Skeleton, check_joint_count

MOST_YAML_BYTES = 64 << 10

_FORMAT = "YOLO"
_FURTHEST = 3  # image widths; a larger value is in pixels


def read_description(path: Path) -> dict[str, Any] | None:
    """None unless it describes a data set."""
    text, depth = read_text(path, MOST_YAML_BYTES), 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_NESTING:
                raise too_deep(path)
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is not valid YAML: {cause}. Correct it.") from error
    fields = {str(key).lower(): x for key, x in document.items()} if type(document) is dict else {}
    of_a_model = "backbone" in fields
    return fields if fields.keys() & {"kpt_shape", "names", "nc"} and not of_a_model else None


def yolo_table(folder: Folder, name: str, fields: dict[str, Any], findings: Findings) -> Table:
    path = folder.root / name
    if "kpt_shape" not in fields:
        raise UserError(f"{path} has no `kpt_shape`, so it holds boxes alone. Export it for pose.")
    with naming(path, "the top level", _FORMAT):
        joints, values = map(int, fields["kpt_shape"])
        if values not in (2, 3):
            raise ValueError("`kpt_shape` is the number of joints, then 2 or 3")
        table = Table(path, _FORMAT, _skeleton(fields, joints))
    if (
        table.skeleton is COCO
        and not fields.get("kpt_names")
        and fields.get("flip_idx") != [*COCO.flip]
    ):
        findings.warnings.append(
            f"{path} does not name its 17 joints, so they are taken to be COCO's. If they are not, "
            "list them under `kpt_names`."
        )
    listed: list[tuple[str, str]] = []
    for key, split in SPLIT_WORDS.items():
        places = fields.get(key) or []
        for place in places if isinstance(places, list) else [places]:
            if not isinstance(place, str):
                raise UserError(f"{path}: `{key}` is a folder, a text file or a list of them.")
            base = fields.get("path") if isinstance(fields.get("path"), str) else ""
            images = _images_at(folder, name, f"{base}/{place}")
            listed += [(image, split) for image in images]
            if not images:
                findings.warnings.append(f"{path}: `{key}` is {place}, where there are no images.")
    if not listed and not fields.keys() & SPLIT_WORDS.keys():
        listed = [(image, "") for image in folder.images]
    if not listed:
        raise UserError(f"{path}: there are no images where `train` and `val` point. Correct them.")
    here, classes = name.removesuffix(path.name), set()
    unread = {
        x for x in folder.with_suffix(".txt") if x.startswith(here) and "labels/" in x.lower()
    }
    for image, split in dict.fromkeys(listed):
        labels = folder.by_folded_name.get(_labels_of(image))
        unread.discard(labels)
        with findings.collecting():
            size = displayed_size(folder.root / image)
            table.images.append(Listed(image, None, size, split, found=True))
            if labels:
                classes |= _add_rows(table, folder.root / labels, values, findings)
            else:
                findings.derived["images with nobody in them, as they have no label file"] += 1
    if unread := {x for x in unread if not x.lower().endswith("classes.txt")}:
        findings.warnings.append(
            f"{len(unread):,} label files have no image in any split, such as {min(unread)}."
        )
    if len(classes) > 1:
        findings.warnings.append(f"{path}: its {len(classes)} classes are learnt as one skeleton.")
    return table


def _skeleton(fields: dict[str, Any], joints: int) -> Skeleton:
    check_joint_count(joints)
    names, flip = fields.get("kpt_names"), fields.get("flip_idx")
    if isinstance(names, dict):  # by class
        names, *others = names.values()
        if any(other != names for other in others):
            raise ValueError("its classes have different joints; keep one skeleton to a file")
    if names and (len(names) != joints or any(isinstance(x, list | dict) for x in names)):
        raise ValueError(f"`kpt_names` does not name the {joints} joints of `kpt_shape`")
    if not names and joints == len(COCO) and flip in (None, [*COCO.flip], [*range(joints)]):
        return COCO
    skeleton = Skeleton.from_names([str(x) for x in names or map("joint_{}".format, range(joints))])
    return skeleton.with_flip(flip) if flip else skeleton


def _images_at(folder: Folder, description: str, place: str) -> list[str]:
    """Exports name places on another machine, or above the folder, so the ending decides."""
    parts = [x for x in folded(place).split("/") if x not in ("", ".", "..")]
    here = folded(posixpath.dirname(description))
    endings = endings_of("/".join(parts))
    for wanted in (posixpath.join(base, ending) for ending in endings for base in (here, "")):
        if wanted.endswith(".txt") and (listing := folder.by_folded_name.get(wanted)):
            lines = filter(None, map(str.strip, read_text(folder.root / listing).splitlines()))
            return [folder.find_image(line, listing) or line for line in lines]
        if wanted == "images" and len(parts) > 1 and parts[-2] in SPLIT_WORDS:
            break  # that would be every split's
        start = posixpath.join(wanted, "")
        if found := [x for x in folder.images if folded(x).startswith(start)]:
            return found
    return []


def _labels_of(image: str) -> str:
    stem = folded(image).rpartition(".")[0]
    return re.sub(r"^(.*/|)images/", r"\1labels/", stem) + ".txt"


def _add_rows(table: Table, path: Path, values: int, findings: Findings) -> set[float]:
    """Returns their classes."""
    classes = set()
    joints, (height, width) = len(table.skeleton), table.images[-1].size or (0, 0)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (fields := line.split()):
            continue
        with findings.collecting(), naming(path, f"line {number}", _FORMAT):
            if len(fields) != 5 + joints * values:
                cause = "boxes alone" if len(fields) == 5 else f"{len(fields)} values"
                raise ValueError(
                    f"it has {cause}, and `kpt_shape` in {table.path.name} asks for "
                    f"{5 + joints * values}"
                )
            kind, x, y, w, h, *rest = map(float, fields)
            classes.add(kind)
            across, down = rest[::values], rest[1::values]
            if max(x, y, w, h, *across, *down) > _FURTHEST:
                raise ValueError("its places are in pixels, and should be shares from 0 to 1")
            shown = rest[2::3] if values == 3 else [2.0] * joints
            keypoints: list[float] = []
            for a, b, seen in zip(across, down, shown, strict=True):
                missing = seen <= 0 or (a == b and a in (0, -1))
                keypoints += (0, 0, 0) if missing else (a * width, b * height, seen)
            extent = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            table.add_person(len(table.images) - 1, keypoints, extent)
    return classes
