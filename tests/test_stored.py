"""Workdirs and exports that the first release wrote, of tiny models a few steps from random."""

import shutil

import numpy as np
import pytest

import jaxpose
from jaxpose.cli.main import main
from jaxpose.data.figures import render_figure
from jaxpose.formats.images import to_photograph
from jaxpose.inference.translation import Learned
from tests.commands import REPOSITORY, losses, train_arguments

SHAPE = {"model__width": 4, "model__depth": 1, "model__decoder_width": 2, "msbn__width": 1}


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(REPOSITORY / "tests/fixtures/format_1.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["run", "export"])
def test_it_gives_the_joints_that_it_gave_then(stored, name):
    model = jaxpose.load(stored / name, precision="float32")
    people = model(render_figure(1)["infrared"].pixels(), modality="infrared")
    np.testing.assert_allclose(people.keypoints, np.load(stored / "joints.npy"), atol=0.05)


def test_the_run_resumes_unless_a_newer_field_is_changed(stored, coco_root, capsys):
    arguments = train_arguments(coco_root, stored / "run", method="mape", **SHAPE)
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "--config.codec=msra"])
    assert "codec: 'udp' there, 'msra' here" in capsys.readouterr().err
    main([*arguments, "--stop-after=3"])
    assert [*losses(stored / "run")] == [1, 2, 3]


@pytest.mark.parametrize("name", ["run", "export"])
def test_a_translator_gives_the_picture_that_it_gave_then(tmp_path, name):
    shutil.unpack_archive(REPOSITORY / "tests/fixtures/translator_format_1.zip", tmp_path)
    photograph = to_photograph(render_figure(1)["visible"].pixels())[40:104, 32:96]
    picture = Learned(tmp_path / name).translate(photograph, np.uint8(photograph[..., 0] > 0.5))
    np.testing.assert_allclose(picture, np.load(tmp_path / "picture.npy"), atol=2e-3)
