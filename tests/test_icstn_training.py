"""A tiny ICSTN through `jaxpose train`, on rendered pairs in MSRS's layout."""

import json
import shutil

import numpy as np
import pytest

from jaxpose.cli.main import main
from jaxpose.data.pairs import PairExamples
from jaxpose.errors import UserError
from jaxpose.formats.images import encode_jpeg
from jaxpose.formats.pairs import LAYOUTS, MSRS_LABELS, read_pairs
from jaxpose.inference.translation import Learned
from jaxpose.models.variables import within
from jaxpose.training.workdir import Workdir
from tests import samples
from tests.commands import assert_same_weights, losses, refusal

TINY = {
    "steps": 6,
    "batch_size": 4,
    "log_every": 1,
    "style_network": "",
    "crop.size": "32,32",
    "model.width": 2,
    "model.cstm_depth": 0,
    "model.amg_depth": 0,
    "model.longest_side": 64,
    "cstm.discriminator_width": 2,
    "cstm.pool": 6,
    "warm_up.share": 0.25,
    "data.held_out": 0.3,
}


def arguments(root, workdir, changes=()):
    fields = TINY | {"data.root": root} | dict(changes)
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    return ["train", "--config=icstn:cpu", f"--workdir={workdir}", *flags]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return samples.write_pairs(tmp_path_factory.mktemp("msrs"), LAYOUTS["MSRS"], MSRS_LABELS)


@pytest.fixture(scope="module")
def trained(root, tmp_path_factory):
    main(arguments(root, workdir := tmp_path_factory.mktemp("icstn")))
    return workdir


def test_a_run_records_its_sources_and_scores_the_pairs_left_out(trained):
    card, folder = Workdir(trained).read()["card"], trained / "evaluations" / "held-out"
    assert (card["cstm_steps"], card["masks"][:12]) == (4, "label images")
    assert [*losses(trained)] == [1, 2, 3, 4, 5, 6]
    summary = json.loads((folder / "translation.json").read_text())
    assert sorted(x.name for x in folder.glob("*.png")) == ["0.png", "1.png", "contact_sheet.png"]
    assert not [*trained.glob("levels/*/[01].png")]
    assert f"{summary['PSNR']:.2f}" in (trained / "report.html").read_text()


def test_a_run_resumes_within_and_between_stages(root, trained, tmp_path):
    main([*arguments(root, tmp_path), "--stop-after=2"])
    main([*arguments(root, tmp_path), "--stop-after=4"])
    assert Learned(tmp_path).heat_levels == 0  # as AMG is still random
    before = Workdir(tmp_path).weights().variables
    main(arguments(root, tmp_path))
    assert_same_weights(tmp_path, trained)
    assert losses(tmp_path) == losses(trained)
    after = Workdir(tmp_path).weights().variables
    np.testing.assert_equal(within("params/cstm", before), within("params/cstm", after))
    assert (before["params/amg/stem/kernel"] != after["params/amg/stem/kernel"]).any()


def test_an_export_is_the_same_translator_and_no_pose_model(trained, rai_root, tmp_path, capsys):
    main(["export", f"--checkpoint={trained}", f"--out={tmp_path}"])
    assert Learned(tmp_path).identity == Learned(trained).identity
    scoring = ["eval", f"--checkpoint={tmp_path}", "--dataset=rai_mm", f"--root={rai_root}"]
    assert "a translator, not a pose model" in refusal(scoring, capsys)


def test_other_pairs_are_refused_on_resuming(root, trained, tmp_path, capsys):
    changed = shutil.copytree(root, tmp_path / "pairs")
    shutil.copy(changed / "train/ir/2.jpg", changed / "train/ir/3.jpg")
    assert "other pairs" in refusal(arguments(changed, trained), capsys)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cpstn", "cyclegan"])
def test_the_baselines_have_one_stage(method, root, tmp_path):
    changes = {"method": method, "style_network": "timm/resnet18.a1_in1k"}
    main(arguments(root, tmp_path, changes))
    card = Workdir(tmp_path).read()["card"]
    assert (card["cstm_steps"], card["masks"], Learned(tmp_path).heat_levels) == (6, None, 0)
    styled = "style_loss" in (tmp_path / "metrics.jsonl").read_text()
    assert styled == bool(card["style_network"]) == (method == "cpstn")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data.root": ""}, "as --config.data.root"),
        ({"data.amg_root": "/no/such/folder"}, "no folder of image pairs"),
        ({"method": "mape"}, "one of icstn, cpstn, cyclegan"),
        ({"model.heat_levels": 4}, "1 to 3"),
        ({"amg.batch_size": 6}, "amg.batch_size is 6"),
        ({"crop.size": "16,16"}, "32 pixels or more"),
    ],
)
def test_a_bad_config(change, message, root, tmp_path, capsys):
    assert message in refusal(arguments(root, tmp_path, change), capsys)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pairs_are_matched_by_name(layout, tmp_path):
    samples.write_pairs(tmp_path, LAYOUTS[layout], count=2)
    visible, infrared = (tmp_path / folder for folder in LAYOUTS[layout])
    (visible / "1.jpg").rename(visible / "Été 1.JPG")
    (infrared / "1.jpg").rename(infrared / "été 1.jpeg")
    (visible / "._0.jpg").write_text("left by macOS")
    assert [(x.name, x.infrared.name) for x in read_pairs(tmp_path)] == [
        ("0", "0.jpg"),
        ("Été 1", "été 1.jpeg"),
    ]
    (infrared / "0.jpg").unlink()
    with pytest.raises(UserError, match="no image named '0'"):
        read_pairs(tmp_path)


def test_pairs_that_would_teach_the_wrong_thing(rai_root, tmp_path):
    with pytest.raises(UserError, match="no folder of image pairs"):
        read_pairs(rai_root)
    (pair,) = read_pairs(samples.write_pairs(tmp_path, ("infrared", "visible"), count=1))
    with pytest.raises(UserError, match="is in colour"):
        pair.pictures()
    pair.infrared.write_bytes(encode_jpeg(np.zeros((9, 9), np.uint8)))
    with pytest.raises(UserError, match="aligned pixel for pixel"):
        pair.pictures()


def test_a_crop_keeps_its_pictures_and_masks_aligned(root):
    pair = read_pairs(root)[0]
    mask = root / MSRS_LABELS / "0.png"  # whose label 1, a band at the top, is taken for hot
    examples = PairExamples(
        pairs=[pair._replace(visible=mask, infrared=mask)],
        crop_size=(32, 40),
        longest_side=80,
        levels=[mask],
        hot_chance=1,
        hot_zoom=2,
    )
    for seed in range(10):
        example = examples.make(0, np.random.default_rng(seed))
        assert (example["levels"] == 1).any()
        for name in ("visible", "infrared"):
            assert np.mean(np.round(255 * example[name][..., 0]) == example["levels"]) > 0.9


@pytest.mark.parametrize(("name", "count"), [("roadscene", 176), ("msrs", 4), ("llvip", 16)])
def test_the_published_layouts(real_data, name, count):
    pairs = read_pairs(real_data / name)
    photograph, heat = pairs[-1].pictures()
    assert (len(pairs), photograph.shape) == (count, (*heat.shape, 3))
