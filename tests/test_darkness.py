import dataclasses
import json

import numpy as np
import pytest

from jaxpose.cli.config import load_config
from jaxpose.cli.main import main
from jaxpose.cli.recipe import Recipe
from jaxpose.data.darkness import darken, darkened
from jaxpose.data.figures import render_figure
from jaxpose.data.preprocessing import Preprocessing
from jaxpose.data.sampling import list_people
from jaxpose.errors import UserError
from jaxpose.formats.images import is_dark
from jaxpose.formats.record import Split
from jaxpose.inference.loading import estimator_for
from jaxpose.keypoints.skeleton import COCO
from jaxpose.weights.export import Weights, write_export
from tests import tiny

LIT = render_figure(1)["visible"].pixels()
GAINED = Preprocessing(input_size=(32, 24), padding=1.0, gain_below=0.4)
BOX = np.float32([20, 20, 60, 80])


@pytest.mark.parametrize("mean", [0.5, 2.0, 10.0])
def test_darkening_reaches_its_mean_and_keeps_the_picture(mean):
    for seed in range(8):
        dark = darken(LIT, (mean, mean), np.random.default_rng(seed))
        assert (dark.dtype, dark.shape) == (np.uint8, LIT.shape)
        assert dark.mean() == pytest.approx(mean, rel=0.05)
        blocks = [x.reshape(20, 8, 16, 8, 3).mean((1, 3, 4)).ravel() for x in (dark, LIT)]
        assert np.corrcoef(*blocks)[0, 1] > 0.6


def test_cameras_differ_and_noise_grows_with_the_light():
    card = np.repeat(np.uint8([90, 220]), 64)[None, :, None].repeat(128, 0)
    shots = [darken(card, (60, 60), np.random.default_rng(seed)) for seed in range(40)]
    noise = np.array([(x[:, :64].std(), x[:, 64:].std(), x[:, 64:].mean()) for x in shots])
    assert np.ptp(np.log10(noise[:, 1] / noise[:, 2])) > 1
    assert np.median(noise[:, 1] / noise[:, 0]) > 1.1


def test_the_gain_keeps_detail_finer_than_one_grey():
    dark = np.uint8(np.indices((160, 128, 3))[1] > 50)
    crop = GAINED.crop(dark, GAINED.transform(BOX + 0.4), "visible")
    assert crop.mean() == pytest.approx(0.4, abs=0.03)
    smooth = dataclasses.replace(GAINED, input_size=(320, 240))
    assert len(np.unique(smooth.crop(dark, smooth.transform(BOX), "dark"))) > 3


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (2, 0.4), (200, 200 / 255)])
def test_the_gain_on_a_flat_frame(value, expected):
    crop = GAINED.crop(np.full((160, 128, 1), value, np.uint8), GAINED.transform(BOX), "visible")
    np.testing.assert_allclose(crop, expected, atol=1e-5)


def test_a_dark_view_is_darkened_only_from_a_lit_frame():
    flags = ["--config.crop.gain=false", "--config.augmentation.scale=0"]
    recipe = Recipe(load_config("mape_vit:demo,dark", flags)[0])
    card, record = recipe.card(COCO), render_figure(1)
    assert (card.modalities, card.model.modalities) == (("visible", "infrared", "dark"), 3)

    def views(split):
        examples = recipe.examples(card, split, list_people(split.records, COCO))
        example = examples.make(0, np.random.default_rng(0))
        assert example["modality"].tolist() == [0, 1, 2]
        return example["images"] * card.preprocessing.std + card.preprocessing.mean

    visible, _, dark = views(split := Split(skeleton=COCO, records=[record]))
    assert dark.mean() < 12 / 255 < visible.mean()
    visible, _, dark = views(split.mapped(lambda x: x | darkened(x, (2, 2))))
    np.testing.assert_array_equal(visible, dark)


def test_a_dark_frame_gets_the_dark_row_without_being_named(tmp_path, coco_root, capsys):
    model = tiny.model(modalities=3, branch_width=2, branch_cells=1)
    card = dataclasses.replace(tiny.card(), model=model, modalities=("visible", "infrared", "dark"))
    weights, dark = Weights(card, tiny.random_variables(model)), LIT // 60
    assert (is_dark(LIT), is_dark(dark), is_dark(np.float32(dark / 255))) == (False, True, True)
    assert is_dark(dark * np.uint16(257))
    assert [card.modality_for(x, "visible") for x in (LIT, dark)] == ["visible", "dark"]
    assert card.modality_for(dark, "infrared") == "infrared"

    def predictions(name, weights):
        write_export(weights, tmp_path / name)
        flags = [f"--checkpoint={tmp_path / name}", f"--root={coco_root}", f"--out={tmp_path}"]
        main(["eval", "--dataset=coco_mm", "--darken=2", "--json", *flags])
        assert json.loads(capsys.readouterr().out)["DLL"]["people_v"] == 5
        return (tmp_path / "evaluations/coco_mm-validation-dark-2/predictions.json").read_text()

    def with_row_changed(row):
        name = "params/branch/bottleneck_3/expand/norm/bias"
        bias = weights.variables[name] + 3 * (np.arange(3) == row)[:, None].astype("f4")
        return weights._replace(variables=weights.variables | {name: bias})

    usual = predictions("usual", weights)
    assert predictions("lit", with_row_changed(0)) == usual
    assert predictions("dark", with_row_changed(2)) != usual
    with pytest.raises(UserError, match="not 'dark'"):
        estimator_for(Weights(tiny.card(), {}))(dark, modality="dark")
