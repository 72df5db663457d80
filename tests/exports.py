"""The same labels, written as each tool exports them."""

import json
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from jaxpose.data.figures import SIZE, render_figure
from jaxpose.formats.files import write_atomically
from jaxpose.keypoints.skeleton import COCO

NAMES = ["nose", "left_wrist", "right_wrist", "left_ankle", "right_ankle"]


class Labelled(NamedTuple):
    name: str
    image: bytes
    size: tuple[int, int]
    boxes: list
    keypoints: list  # [N][K][3]


def figures(numbers, names=NAMES, modality="visible", seed=0):
    """Each image also has a second person, who lacks the last joint. Names past COCO's are new."""
    images, rng = [], np.random.default_rng(seed)
    for number in numbers:
        frame = render_figure(number)[modality]
        first = frame.people.keypoints[0][[COCO.find(x) or 0 for x in names]].astype(float).round(2)
        second = first + np.append(rng.uniform(-4, 4, 2).round(2), 0)
        second[-1] = 0
        box = frame.people.boxes[0].tolist()
        boxes = [box, [box[0] + 1, box[1] + 2, *box[2:]]]
        images.append(
            Labelled(f"{number}.jpg", frame.image, SIZE, boxes, [first.tolist(), second.tolist()])
        )
    return images


def _coco(images, names, extra=lambda box: {}):
    entries = [
        {"id": i, "file_name": x.name, "height": x.size[0], "width": x.size[1]}
        for i, x in enumerate(images)
    ]
    people = [
        {"image_id": i, "category_id": 1, "bbox": box, "keypoints": np.ravel(joints).tolist()}
        | extra(box)
        for i, x in enumerate(images)
        for box, joints in zip(x.boxes, x.keypoints, strict=True)
    ]
    categories = [{"id": 0, "name": "people"}, {"id": 1, "name": "person", "keypoints": names}]
    annotations = [person | {"id": i} for i, person in enumerate(people)]
    document = {"images": entries, "annotations": annotations, "categories": categories}
    return json.dumps(document, indent=1, ensure_ascii=False)


def _write(folder, images):
    for image in images:
        write_atomically(folder / image.name, image.image)


def coco(root, splits, names=NAMES):
    for split, images in splits.items():
        _write(root / f"{split}2017", images)
        write_atomically(
            root / f"annotations/person_keypoints_{split}2017.json", _coco(images, names)
        )
    return root


def roboflow(root, splits, names=NAMES):
    for split, images in splits.items():
        _write(folder := root / split.replace("val", "valid"), images)
        text = _coco(images, names, lambda box: {"area": box[2] * box[3], "segmentation": []})
        write_atomically(folder / "_annotations.coco.json", text)
    return root


def cvat_coco(root, splits, names=NAMES):
    for split, images in splits.items():
        _write(root / "images" / (subset := split.title().replace("Val", "Validation")), images)
        text = _coco(images, names, lambda box: {"area": box[2] * box[3], "attributes": {}})
        write_atomically(root / f"annotations/person_keypoints_{subset}.json", text)
    return root


def yolo(root, splits, names=NAMES, values=3, missing=0):
    for split, images in splits.items():
        _write(root / "images" / split, images)
        for image in images:
            scale, rows = np.array(image.size[::-1]), []
            for box, joints in zip(image.boxes, map(np.array, image.keypoints), strict=True):
                joints[:, :2] = np.where(joints[:, 2:] > 0, joints[:, :2] / scale, missing)
                centre, sides = (np.add(box[:2], np.divide(box[2:], 2))) / scale, box[2:] / scale
                rows.append(
                    " ".join(
                        ["0", *(f"{x:.7f}" for x in (*centre, *sides, *joints[:, :values].flat))]
                    )
                )
            write_atomically(
                (root / "labels" / split / image.name).with_suffix(".txt"), "\n".join(rows)
            )
    places = "".join(f"{split}: images/{split}\n" for split in splits)
    shape = f"kpt_shape: [{len(names)}, {values}]\nkpt_names:\n  0: {json.dumps(names)}\n"
    write_atomically(root / "data.yaml", f"path: ../far/away\n{places}{shape}names:\n  0: person\n")
    return root


def cvat_xml(root, splits, names=NAMES):
    joints = "".join(
        f"<label><name>{escape(x)}</name><parent>person</parent></label>" for x in names
    )
    drawing = '<line data-node-from="1" data-node-to="2"/>' + "".join(
        f'<circle data-node-id="{i}" data-label-name={quoteattr(x)}/>'
        for i, x in enumerate(names, 1)
    )
    lines = [
        '<?xml version="1.0" encoding="utf-8"?>',
        "<annotations><version>1.1</version><meta><project>",
        f"<labels><label><name>person</name><svg>{escape(drawing)}</svg></label>{joints}</labels>",
        "</project></meta>",
    ]
    for split, images in splits.items():
        _write(root / "images" / split, images)
        for x in images:
            size = 'height="{}" width="{}"'.format(*x.size)
            lines.append(f'<image name={quoteattr(x.name)} subset="{split}" {size}>')
            for group, ((left, top, w, h), person) in enumerate(
                zip(x.boxes, x.keypoints, strict=True), 1
            ):
                corners = f'xtl="{left}" ytl="{top}" xbr="{left + w}" ybr="{top + h}"'
                lines.append(f'<box label="body" group_id="{group}" {corners}/>')
                lines.append(f'<skeleton label="person" group_id="{group}">')
                for name, (a, b, seen) in reversed([*zip(names, person, strict=True)]):
                    state = f'outside="{int(not seen)}" occluded="{int(seen == 1)}"'
                    lines.append(f'<points label={quoteattr(name)} {state} points="{a or 7},{b}"/>')
                lines.append("</skeleton>")
            lines.append("</image>")
    write_atomically(root / "annotations.xml", "\n".join([*lines, "</annotations>"]))
    return root


def label_studio(root, splits, names=NAMES):
    for split, images in splits.items():
        _write(root / split, images)
        tasks = []
        for x in images:
            (height, width), results = x.size, []
            frame = {"original_height": height, "original_width": width, "image_rotation": 0}
            for index, (box, person) in enumerate(zip(x.boxes, x.keypoints, strict=True)):
                shares = np.multiply(box, 100) / [width, height, width, height]
                value = dict(zip(("x", "y", "width", "height"), shares.tolist(), strict=True))
                results.append(
                    frame | {"id": f"r{index}", "type": "rectanglelabels", "value": value}
                )
                for name, (a, b, seen) in zip(names, person, strict=True):
                    value = {"x": 100 * a / width, "y": 100 * b / height, "keypointlabels": [name]}
                    point = {"id": f"{name}{index}", "type": "keypointlabels", "value": value}
                    results += [frame | point | {"parentID": f"r{index}"}] * bool(seen)
            data = {"img": f"/data/upload/3/0a1b2c3d-{x.name}"}
            tasks.append(
                {"data": data, "annotations": [{"result": results, "was_cancelled": False}]}
            )
        write_atomically(root / f"{split}.json", json.dumps(tasks, indent=1))
    return root


WRITERS = (coco, roboflow, cvat_coco, yolo, cvat_xml, label_studio)
