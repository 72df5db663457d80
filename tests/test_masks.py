import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from jaxpose.errors import UserError
from jaxpose.formats.images import read_image, to_photograph
from jaxpose.formats.instances import Picture
from jaxpose.inference.translation import open_masks
from jaxpose.infrared.levels import level_of

IMAGE = np.zeros((20, 30, 3), np.float32)
EXPECTED = np.zeros((20, 30), np.uint8)
EXPECTED[5:15, 20:28], EXPECTED[2:12, 2:22], EXPECTED[4:18, 4:8] = 3, 2, 1


def things():
    """A person in front of a car in front of a bicycle."""
    boxes = {1: np.s_[4:18, 4:8], 3: np.s_[2:12, 2:22], 2: np.s_[5:15, 20:28]}
    for category, box in boxes.items():
        mask = np.zeros((20, 30), np.uint8, order="F")
        mask[box] = 1
        encoded = coco_mask.encode(mask)
        outline = encoded | {"counts": encoded["counts"].decode()}
        yield {"image_id": 42, "category_id": category, "segmentation": outline, "score": 0.9}


def instances(**changes):
    return {
        "images": [{"id": 42, "file_name": "day\\Street.JPG", "height": 20, "width": 30}],
        "annotations": [x | {"category_id": 3 - x["category_id"]} for x in things()],
        "categories": [{"id": i, "name": x} for i, x in enumerate(["car", "bicycle", "Person"])],
    } | changes


def levels(document, picture, folder):
    (folder / "masks.json").write_text(json.dumps(document))
    masks = open_masks(folder / "masks.json")
    masks.check([picture])
    return masks(IMAGE, picture)


@pytest.mark.parametrize("name", ["day/street", "Street"])
def test_instances_go_by_names(name, tmp_path):
    np.testing.assert_array_equal(levels(instances(), Picture(name), tmp_path), EXPECTED)


@pytest.mark.parametrize(
    "picture", [Picture("000000000042"), Picture("a", "42"), Picture("COCO_val2014_042")]
)
def test_results_go_by_ids_and_scores(picture, tmp_path):
    doubtful = {"image_id": 42, "category_id": 1, "bbox": [0, 0, 30, 20], "score": 0.1}
    np.testing.assert_array_equal(levels([*things(), doubtful], picture, tmp_path), EXPECTED)


@pytest.mark.parametrize(
    ("document", "name", "message"),
    [
        (instances(), "another", "says nothing of 1 of the 1 images"),
        ([*things()], "43", "says nothing of"),
        ([x | {"category_id": 0} for x in things()], "42", "COCO's go from 1"),
        (
            instances(categories=[{"id": 0, "name": "walker"}]),
            "street",
            "no category named `person`",
        ),
        (
            instances(images=[{"id": 42, "file_name": "a", "height": 30, "width": 20}]),
            "a",
            "rotated",
        ),
        (instances(categories=[{"id": 0, "name": "dog"}]), "street", "no category named `person`"),
        (instances(), "night/street", "says nothing of"),
        ([x | {"score": float("nan")} for x in things()], "42", "not a finite number"),
        (
            [x | {"segmentation": [[0, 0, 0.5, 0, 0.5, 0.9]]} for x in things()],
            "42",
            "shares of the image",
        ),
        (
            [x | {"segmentation": {"size": [20, 30], "counts": [9, 9]}} for x in things()],
            "42",
            "do not add up",
        ),
        ({"images": []}, "a", "has no 'annotations'"),
    ],
)
def test_masks_that_do_not_fit(document, name, message, tmp_path):
    with pytest.raises(UserError, match=message):
        levels(document, Picture(name), tmp_path)


def test_one_entry_never_serves_two_images(tmp_path):
    (tmp_path / "masks.json").write_text(json.dumps([*things()]))
    with pytest.raises(UserError, match="both day/42 and night/42"):
        open_masks(tmp_path / "masks.json").check([Picture("day/42"), Picture("night/42")])


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_msrs_labels(mode, tmp_path):
    file = Image.fromarray(np.uint8([0, 2, 1, 7])[EXPECTED]).convert(mode)
    if mode == "P":
        file.putpalette(np.random.default_rng(0).bytes(768))
    file.save(tmp_path / "a.png")
    np.testing.assert_array_equal(open_masks(tmp_path)(IMAGE, Picture("a")), EXPECTED)
    Image.fromarray(85 * EXPECTED).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="not a label image"):
        open_masks(tmp_path)(IMAGE, Picture("a"))
    Image.fromarray(np.minimum(EXPECTED, 1)).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="only 0 and 1"):
        open_masks(tmp_path).check([Picture("a")])


def test_cocos_own_instances_and_the_segmenter_against_them(real_data):
    path = real_data / "coco-instances" / "annotations" / "instances_train2017.json"
    reference, sources, overlaps = COCO(path), [open_masks(x) for x in (path, "segmenter")], []
    by_id, by_name = ([level_of(x[key]) for x in reference.cats.values()] for key in ("id", "name"))
    assert by_id == by_name
    assert np.bincount(by_id).tolist() == [0, 11, 16, 53]
    for entry in reference.imgs.values():
        hot = [x for x in reference.imgToAnns[entry["id"]] if level_of(x["category_id"]) == 1]
        if (entry["height"], entry["width"]) == (480, 640) and sum(x["area"] for x in hot) > 9000:
            truth = np.any([reference.annToMask(x) for x in hot], axis=0)
            file = real_data / "coco-instances" / "train2017" / entry["file_name"]
            found = [x(to_photograph(read_image(file)), Picture(file.stem)) == 1 for x in sources]
            overlaps.append([(mask & truth).sum() / (mask | truth).sum() for mask in found])
        if len(overlaps) == 5:
            break
    outlined, segmented = np.mean(overlaps, axis=0)
    assert outlined > 0.9
    assert segmented > 0.5
