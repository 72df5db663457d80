import json

import numpy as np
import pytest

from jaxpose.errors import UserError
from jaxpose.formats.coco import read_coco


def document():
    return {
        "images": [{"id": "a", "file_name": "sub\\é 1.JPG", "width": 90, "height": 80}],
        "categories": [
            {"id": 3, "keypoints": ["head", "left_paw", "right_paw"], "skeleton": [[1, 2], [1, 3]]},
            {"id": 4, "name": "ball"},
        ],
        "annotations": [
            {
                "id": "x",
                "image_id": "a",
                "category_id": 3,
                "bbox": [1, 2, 10, 20],
                "keypoints": [5, 6, 2, 70, 8, 1, 0, 0, 0],
            },
            {"id": 1, "image_id": "a", "category_id": 4, "bbox": [1, 2, 3, 4]},
        ],
    }


def read(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "labels.json"
    path.write_text(
        content if isinstance(content, str) else json.dumps(content, ensure_ascii=False), encoding
    )
    return read_coco(path, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_any_skeleton_and_derives_what_is_missing(tmp_path, encoding):
    skeleton, (frame,) = read(tmp_path, document(), encoding)
    assert (skeleton.flip, skeleton.limbs) == ((0, 2, 1), ((0, 1), (0, 2)))
    assert (frame.image_id, frame.path, frame.size) == ("a", tmp_path / "sub" / "é 1.JPG", (80, 90))
    assert frame.people.ids == ("x",)
    np.testing.assert_allclose(frame.people.areas, [0.53 * 200])
    np.testing.assert_array_equal(frame.people.keypoints, [[[5, 6, 2], [70, 8, 1], [0, 0, 0]]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": [1, 2, 3]}, "annotation 0 .* 3 values, not 9"),
        ({"keypoints": [5, None, 2] * 3}, "annotation 0 .* not a finite number"),
        ({"keypoints": [5, 6, 0] * 3}, "nobody has a labelled joint"),
        ({"keypoints": None}, "nobody has a labelled joint"),
        ({"keypoints": [0.5, 0.2, 2] * 3}, "shares of the image"),
        ({"bbox": [9, 9, -2, 4]}, "negative size"),
        ({"segmentation": [[1, 2, 3]]}, "annotation 0 .*segmentation"),
        ({"segmentation": {"counts": [4]}}, "annotation 0 .id x. has no 'size'"),
        ({"image_id": "b"}, "image id b"),
    ],
)
def test_faults_are_named(tmp_path, change, message):
    faulty = document()
    faulty["annotations"][0] |= change
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        read(tmp_path, faulty)


@pytest.mark.parametrize(
    "content", ["", "{", "[]", "{}", '{"images": 3}', "[" * 100_000], ids=range(6)
)
def test_other_files_are_refused(tmp_path, content):
    with pytest.raises(UserError, match=r"labels\.json"):
        read(tmp_path, content)


@pytest.mark.parametrize("placeholder", [None, [], [0, 0, 0, 0]])
def test_without_a_box_the_joints_give_one(tmp_path, placeholder):
    boxless = document()
    boxless["annotations"][0]["bbox"] = placeholder
    np.testing.assert_array_equal(read(tmp_path, boxless)[1][0].people.boxes, [[5, 6, 65, 2]])


def test_a_polygon_needs_no_list_around_it(tmp_path):
    flat = document()
    flat["annotations"][0]["segmentation"] = [1, 2, 9, 2, 9, 8]
    outlines = read(tmp_path, flat)[1][0].people.outlines
    np.testing.assert_array_equal(outlines, [[[[1, 2], [9, 2], [9, 8]]]])
