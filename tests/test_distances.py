import dataclasses

import numpy as np
import pytest

from jaxpose.formats.record import Frame, People
from jaxpose.formats.results import Pose
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.metrics.distances import distances
from jaxpose.metrics.lighting import NEAR_DARKNESS

# The torso is 100 long, the head 20, the upper arm 30 and the forearm 16.
JOINTS = {
    "LeftShoulder": (0, 0),
    "RightHip": (60, 80),
    "LeftElbow": (30, 0),
    "LeftWrist": (30, 16),
    "Neck": (-10, 0),
    "Head": (-10, -20),
}
SKELETON = Skeleton.from_names([*JOINTS])
TRUTH = np.float32([(*point, 2) for point in JOINTS.values()])
ERRORS = np.array([0, 60, 5, 9, 11, 20])


def frame(*people):
    count = len(people)
    boxes, ones = np.zeros((count, 4)), np.ones(count)
    labels = People(ids=ones, boxes=boxes, keypoints=np.array(people), areas=ones, crowd=ones < 0)
    return Frame(image_id=1, file_name="", people=labels)


def pose(truth, errors=0, score=1.0):
    return Pose("visible", 1, truth + np.reshape(errors, (-1, 1)) * [0.6, 0.8, 0], score)


def test_each_score_by_hand():
    scores = distances([frame(TRUTH)], [pose(TRUTH, ERRORS)], SKELETON)
    assert scores.pop("skipped") == {"MPJPE": 0, "PCK": 0, "PCKh": 0, "PCP": 0}
    half, most = 50, 500 / 6
    assert scores == pytest.approx(
        {"MPJPE": 17.5, "PCK@10": half, "PCK@50": most, "PCK@10px": half, "PCK@50px": most}
        | {"PCKh": half, "PCP": half}
    )
    doubled = distances([frame(2 * TRUTH)], [pose(2 * TRUTH, 2 * ERRORS)], SKELETON)
    assert (doubled["PCK@10"], doubled["PCK@10px"]) == pytest.approx((50, 200 / 6), abs=1e-3)


def test_a_head_is_measured_from_the_face_where_there_is_no_neck():
    skeleton = Skeleton.from_names(["nose", "left_ear", "right_ear", "l_shoulder", "r_shoulder"])
    truth = np.float32([(0, -30, 2), (0, -50, 2), (999, 999, 0), (-9, 0, 2), (9, 0, 2)])
    scores = distances([frame(truth)], [pose(truth, [19, 21, 0, 19, 19])], skeleton)
    assert (scores["PCKh"], scores["PCK@10"], scores["skipped"]["PCK"]) == (75, None, 1)


def test_poses_are_matched_and_nobody_is_dropped_unsaid():
    other = TRUTH + np.float32([500, 0, 0])
    other[1, 2] = 0
    found = [pose(other), pose(TRUTH, 2), pose(TRUTH, score=0.1)]
    scores = distances([frame(TRUTH, other)], found, SKELETON)
    assert (scores["MPJPE"], scores["skipped"]["PCK"]) == (pytest.approx(12 / 11), 1)
    scores = distances([frame(TRUTH, other)], found[1:2], SKELETON)
    assert (scores["MPJPE"], scores["skipped"]["MPJPE"]) == (pytest.approx(2), 1)
    assert (scores["PCKh"], scores["PCP"]) == pytest.approx((600 / 11, 50))
    assert distances([frame(TRUTH)], [], SKELETON)["MPJPE"] is None


def test_the_bins_edges():
    levels = (0, 1.02, 1.025, 1.75, 2.475, 3.2, 3.21)
    tagged = [dataclasses.replace(frame(TRUTH), tags={"mean_intensity": x}) for x in levels]
    bins = [NEAR_DARKNESS.of(x, np.full((2, 2, 3), 99, np.uint8)) for x in tagged]
    assert bins == ["FLL", "FLL", "ELL", "DLL", "CLL", "CLL", "brighter"]
    assert NEAR_DARKNESS.of(frame(TRUTH), np.uint8([[[0, 0, 6]]])) == "DLL"
    assert NEAR_DARKNESS.of(frame(TRUTH)) is None
