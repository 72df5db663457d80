import json
import pickle

import cv2
import numpy as np
import pytest
import safetensors.numpy

import jaxpose
from jaxpose.data.figures import render_figure
from jaxpose.errors import UserError
from jaxpose.inference.loading import estimator_for
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.weights.export import Weights, write_export
from tests import tiny

CARD = tiny.card(Skeleton.from_names(["head", "left_paw", "right_paw"], [(0, 1)]))
WEIGHTS = Weights(CARD, tiny.random_variables(CARD.model), {"seed": 3})
THERMAL = render_figure(1)["infrared"].pixels()[..., 0]
BOXES = np.array([[30, 30, 60, 90], [5, 20, 90, 100], [40, 60, 30, 30]])


@pytest.fixture(scope="module")
def model():
    return estimator_for(WEIGHTS, precision="float32")


def test_an_export_gives_the_same_joints_in_batches_of_1_and_3(model, tmp_path):
    write_export(WEIGHTS, tmp_path / "new" / "folder")
    loaded = jaxpose.load(tmp_path / "new" / "folder", precision="float32")
    assert loaded.card == CARD
    expected = model(THERMAL, BOXES, "infrared")
    assert (expected.keypoints.shape, expected.scores.shape) == ((3, 3, 2), (3, 3))
    np.testing.assert_array_equal(loaded(THERMAL, BOXES, "infrared").keypoints, expected.keypoints)
    np.testing.assert_allclose(
        loaded(THERMAL, BOXES[1], "infrared").keypoints[0], expected.keypoints[1], atol=0.01
    )


def test_every_form_of_a_picture_gives_the_same_joints(model, tmp_path):
    cv2.imwrite(tmp_path / "frame.png", THERMAL)
    rgb = np.dstack([THERMAL] * 3)
    forms = [
        tmp_path / "frame.png",
        THERMAL[..., None],
        rgb,
        np.dstack([rgb, THERMAL]),
        THERMAL + np.uint16(7900),
    ]
    expected = model(THERMAL, BOXES, "infrared").keypoints
    for form in forms:
        np.testing.assert_allclose(model(form, BOXES, "infrared").keypoints, expected, atol=0.05)


def test_a_mirrored_picture_gives_mirrored_joints(model):
    last = THERMAL.shape[1] - 1
    boxes = BOXES.copy()
    boxes[:, 0] = last - BOXES[:, 0] - BOXES[:, 2]
    mirrored = model(THERMAL[:, ::-1] / 255, boxes, "visible").keypoints
    expected = model(THERMAL / 255, BOXES, "visible").keypoints
    np.testing.assert_allclose(mirrored[:, [0, 2, 1]] * [-1, 1] + [last, 0], expected, atol=0.05)


def test_joints_without_sides_get_no_flip_test():
    unsided = WEIGHTS._replace(card=tiny.card(Skeleton.from_names(["a", "b", "c"])))
    plain = estimator_for(WEIGHTS, flip_test=False)(THERMAL, BOXES, "infrared")
    np.testing.assert_array_equal(
        estimator_for(unsided)(THERMAL, BOXES, "infrared").keypoints, plain.keypoints
    )


def test_auto_tells_the_modality_from_the_picture(model):
    both = [model(THERMAL, BOXES, name).keypoints for name in CARD.modalities]
    chosen = model(np.dstack([THERMAL] * 3), BOXES)
    assert not np.allclose(*both, atol=1)
    assert chosen.modality == "infrared"
    np.testing.assert_allclose(chosen.keypoints, both[1], atol=0.01)


def test_any_number_of_boxes(model):
    assert model(THERMAL, []).keypoints.shape == (0, 3, 2)
    assert len(model(THERMAL, "whole")) == 1
    many = model(THERMAL, np.tile(BOXES, (13, 1)), "infrared").keypoints
    np.testing.assert_allclose(many, np.tile(many[:3], (13, 1, 1)), atol=0.01)


@pytest.mark.parametrize(
    "options", [{"modality": "thermal"}, {"boxes": [[1, 2, 3]]}, {"boxes": [[1, 2, -3, 4]]}]
)
def test_bad_arguments_are_refused(model, options):
    with pytest.raises(UserError):
        model(THERMAL, **options)


def test_a_pickle_posing_as_weights_is_refused(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(pickle.dumps({"a": 1}))
    with pytest.raises(UserError, match="not a whole safetensors file"):
        jaxpose.load(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    header = {"jaxpose": json.dumps({"format_version": 99})}
    safetensors.numpy.save_file({}, tmp_path / "model.safetensors", header)
    with pytest.raises(UserError, match="version 99"):
        jaxpose.load(tmp_path)


def test_an_export_never_replaces_another_tools_weights(tmp_path):
    safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="not a jaxpose export"):
        write_export(WEIGHTS, tmp_path)
