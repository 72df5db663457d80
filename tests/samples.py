"""Small data sets of rendered figures, in their publishers' layouts."""

import json

import cv2
import numpy as np

from jaxpose.data.darkness import darken
from jaxpose.data.figures import SIZE, render_figure
from jaxpose.formats.files import write_atomically
from jaxpose.formats.images import encode_jpeg, encode_png
from jaxpose.keypoints.skeleton import COCO


def write_labelled(labels, images, numbers, modality="visible", categories=None):
    images.mkdir(parents=True)
    labels.parent.mkdir(exist_ok=True)
    person = [{"id": 1, "name": "person", "keypoints": COCO.names}]
    document = {"images": [], "annotations": [], "categories": categories or person}
    for index, number in enumerate(numbers):
        frame = render_figure(number)[modality]
        (images / frame.file_name).write_bytes(frame.image)
        document["images"].append(
            {"id": number, "file_name": frame.file_name, "height": SIZE[0], "width": SIZE[1]}
        )
        document["annotations"].append(
            {
                "id": index,
                "image_id": number,
                "category_id": 1,
                "bbox": frame.people.boxes[0].tolist(),
                "keypoints": frame.people.keypoints[0].ravel().tolist(),
                "area": float(frame.people.areas[0]),
            }
        )
    labels.write_text(json.dumps(document))


def write_coco(root):
    for name, numbers in (("train2017", range(2000, 2012)), ("val2017", range(3000, 3005))):
        write_labelled(root / "annotations" / f"person_keypoints_{name}.json", root / name, numbers)
    return root


def write_rai(root):
    """Five pairs, of which the first two are dark."""
    joints = [{"id": index, "name": name} for index, name in enumerate(COCO.names, 1)]
    for modality, suffix, folder in (("visible", "", "vis"), ("infrared", "_ir", "ir")):
        labels = root / "annotations" / f"person_keypoints{suffix}.json"
        write_labelled(labels, root / "images" / folder, range(4000, 4005), modality, joints)
    for number in (4000, 4001):
        dark = render_figure(number)["visible"].pixels() // 8
        (root / "images" / "vis" / f"{number}.jpg").write_bytes(encode_jpeg(dark))
    return root


def write_llip(root, means=(0.7, 2.0, 2.8)):
    """A sequence of two frames at each mean. The joints have their own names, and no boxes."""
    names = [name.title().replace("_", "") for name in COCO.names]
    for split, first in (("train", 6000), ("test", 7000)):
        document = {"images": [], "annotations": [], "categories": [{"id": 1, "keypoints": names}]}
        for index in range(2 * len(means)):
            frame, mean = render_figure(first + index)["visible"], means[index // 2]
            dark = darken(frame.pixels(), (mean, mean), np.random.default_rng(index))
            name = f"walk_{index // 2}/{index % 2:04}.png"
            write_atomically(root / "images" / split / name, encode_png(dark))
            document["images"].append(
                {"id": index, "file_name": name, "height": SIZE[0], "width": SIZE[1], "subject": 3}
            )
            joints = frame.people.keypoints[0].ravel().tolist()
            document["annotations"].append(
                {"id": index, "image_id": index, "keypoints": joints, "keypoints_3d": joints}
            )
        write_atomically(root / "annotations" / f"{split}.json", json.dumps(document))
    return root


def truth_as_results(labels):
    people = json.loads(labels.read_text())["annotations"]
    return [
        {
            "image_id": person["image_id"],
            "category_id": 1,
            "keypoints": person["keypoints"],
            "score": 1,
        }
        for person in people
        if any(person["keypoints"][2::3]) and not person.get("iscrowd")
    ]


def write_pairs(root, folders=("crop_LR_visible", "cropinfrared"), labels=None, count=6):
    """With `labels`, a folder of MSRS's label images, in which the figure's box is a person."""
    for number in range(count):
        record = render_figure(5000 + number)
        for folder, frame in zip(folders, record.values(), strict=True):
            write_atomically(root / folder / f"{number}.jpg", frame.image)
        if labels:
            x, y, width, height = record["visible"].people.boxes[0].astype(int)
            classes = np.zeros(SIZE, np.uint8)
            classes[:20], classes[y : y + height, x : x + width] = 1, 2
            write_atomically(
                root / labels / f"{number}.png", cv2.imencode(".png", classes)[1].tobytes()
            )
    return root
