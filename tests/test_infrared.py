import dataclasses

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from datasets_tfds import CocoMm
from jaxpose.data.figures import render_figure
from jaxpose.formats.images import read_image, to_unit_range
from jaxpose.infrared import Heat
from jaxpose.infrared.bodies import body_mask

FRAME = render_figure(3)["visible"]
IMAGE = to_unit_range(FRAME.pixels())


def heat(seed, image=IMAGE, people=FRAME.people):
    return Heat()(image, people, np.random.default_rng(seed))


def test_the_seed_decides_the_picture():
    np.testing.assert_array_equal(heat(0), heat(0))
    assert np.abs(heat(0) - heat(1)).mean() > 0.01


def test_other_pictures_need_another_identity():
    """Builds are cached by identity. Change both sides of this together, never one."""
    means = [heat(seed).mean() for seed in range(4)]
    assert (Heat.identity, means) == (
        "heat 1",
        pytest.approx([0.2462, 0.352, 0.348, 0.1694], abs=2e-3),
    )


def test_bodies_are_mostly_warm_without_masks():
    x, y = FRAME.people.keypoints[0, [5, 6, 11, 12], :2].mean(0).astype(int)
    contrast = [picture[y, x] - np.median(picture) for picture in map(heat, range(40))]
    assert np.mean(np.array(contrast) > 0.05) > 0.7


def test_joints_are_never_used():
    moved = dataclasses.replace(FRAME.people, keypoints=0 * FRAME.people.keypoints)
    np.testing.assert_array_equal(heat(0, people=moved), heat(0))


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (200, 2), (33, 17)])
def test_any_size(size):
    picture = heat(0, np.full((*size, 3), 0.5, np.float32))
    assert picture.shape == size
    assert 0 <= picture.min() <= picture.max() <= 1


def test_run_length_outlines():
    truth = np.zeros(IMAGE.shape[:2], np.uint8, order="F")
    truth[10:30, 5:9] = 1
    people = dataclasses.replace(FRAME.people, outlines=[coco_mask.encode(truth)])
    np.testing.assert_array_equal(body_mask(IMAGE, people), truth)


def test_masks_against_cocos_own(real_data):
    root = real_data / "coco"
    reference = COCO(CocoMm.sources(root, "validation")[0])
    overlaps = []
    for record in CocoMm.read(root, "validation").records[:60]:
        frame = record["visible"]
        image = np.broadcast_to(to_unit_range(read_image(frame.path)), (*frame.size, 3)).copy()
        if masks := [
            reference.annToMask(person) for person in reference.loadAnns(list(frame.people.ids))
        ]:
            truth = np.any(masks, axis=0)
            unlabelled = dataclasses.replace(frame.people, outlines=())
            found = [body_mask(image, people) > 0.5 for people in (frame.people, unlabelled)]
            overlaps.append([(mask & truth).sum() / (mask | truth).sum() for mask in found])
    outlined, guessed = np.mean(overlaps, axis=0)
    assert outlined > 0.9
    assert guessed > 0.6
