"""Mistakes on the command line, which must be named before anything is built or fetched."""

import huggingface_hub
import jax
import pytest

from jaxpose.cli import datasets, pose_run
from jaxpose.cli.config import load_config
from jaxpose.cli.recipe import Recipe
from jaxpose.models import ops
from jaxpose.training.step import Trainer
from jaxpose.training.workdir import Workdir
from tests import tiny
from tests.commands import refusal, train_arguments


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_szie": 8}, "Did you mean batch_size?"),
        ({"learning_rate": 1}, "or optimizer.learning_rate"),
        ({"batch_size": "many"}, "batch_size takes int values"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 7, "accumulate": 2}, "do not divide"),
        ({"data__root": "/no/such/folder"}, "/no/such/folder: no such folder"),
        ({"data__name": "rai_mm"}, "rai_mm has no split 'train'"),
        ({"data__translator": "warm"}, "one of gray, heat"),
        ({"method": "both"}, "one of visible, infrared, joint, mape"),
        ({"method": "icstn"}, "one of visible"),
        ({"model__heads": 3}, "model.heads must divide"),
        ({"crop__size": "(36,24)"}, "such as (40, 24)"),
        ({"model__name": "resnet"}, "one of simplebaseline_r50"),
        ({"model__name": "hrnet_w32"}, "no setting model.heads"),
        ({"model__stages": "(1,1)"}, "no setting model.stages"),
        ({"method": "advmix"}, "AdvMix starts from its teacher"),
        ({"data__name": "uch"}, "uch has no visible images"),
        ({"seed": 2**32}, "seed must be below"),
        ({"model__pretrained": "/no/such/folder"}, "no such folder"),
    ],
)
def test_a_bad_config(change, message, coco_root, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(datasets, "prepare", lambda _: pytest.fail("refused too late"))
    assert message in refusal(train_arguments(coco_root, tmp_path / "run", **change), capsys)


def test_a_folder_of_another_layout(rai_root, tmp_path, capsys):
    message = refusal(train_arguments(rai_root, tmp_path / "run"), capsys)
    assert "person_keypoints_train2017.json is missing" in message


def test_a_workdir_in_use(coco_root, tmp_path, capsys):
    with Workdir(tmp_path).locked():
        assert "Another process" in refusal(train_arguments(coco_root, tmp_path), capsys)


def test_a_folder_of_another_tools_checkpoints(coco_root, tmp_path, capsys):
    (tmp_path / "checkpoints").mkdir()
    assert "not from a jaxpose run" in refusal(train_arguments(coco_root, tmp_path), capsys)


@pytest.mark.parametrize("name", ["mape_vit:tiny", "missing.py"])
def test_an_unknown_config(name, capsys):
    assert name.split(":")[-1] in refusal(["train", f"--config={name}"], capsys)


def test_overrides_take_their_fields_types():
    flags = ["--config.mal.weight=1", "--config.remat=true", "--config.crop.size", "[384,288]"]
    config, name = load_config("mape_vit:cpu", flags)
    assert (config.mal.weight, config.remat, config.crop.size) == (1.0, True, (384, 288))
    assert name == "mape_vit_cpu"


@pytest.mark.parametrize(
    ("flags", "weight"),
    [
        (["--config.method=mape"], 400),
        (["--config.method", "lupi"], 0.1),
        (["--config.mal.weight=2", "--config.method=lupi"], 2),
    ],
)
def test_lupi_does_not_inherit_a_weight_that_was_set_for_mape(flags, weight):
    assert load_config("mape_vit:cpu", flags)[0].mal.weight == weight


def test_a_config_made_for_lupi_keeps_its_weight(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("def get_config(): return {'method': 'lupi', 'mal': {'weight': 3}}")
    assert load_config(str(path), ["--config.method=lupi"])[0].mal.weight == 3


def test_a_config_of_ones_own_may_leave_fields_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.py").write_text("def get_config(): return {'mal': {'weight': 2}}")
    config, name = load_config("~/mine.py")
    assert (name, config.mal.weight, config.batch_size) == ("mine", 2.0, 512)
    assert "has no variants" in refusal(["train", "--config=~/mine.py:cpu"], capsys)
    (tmp_path / "mine.py").write_text("def get_config(): return {'mal': {'wieght': 2}}")
    assert "Did you mean mal.weight?" in refusal(["train", "--config=~/mine.py"], capsys)
    (tmp_path / "mine.yaml").write_text("mal:\n- weight: 2")
    assert "is not a config" in refusal(["train", "--config=~/mine.yaml"], capsys)


def test_offline_the_default_recipe_says_all_that_is_needed(tmp_path, capsys, monkeypatch):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    message = refusal(["train", "--config=mape_vit", f"--workdir={tmp_path}"], capsys)
    assert "facebook/vit-mae-base" in message
    assert "train2017.zip (19.3 GB)" in message
    assert ("mape_vit:cpu" in message) == ops.on_cpu()


@pytest.mark.skipif(not ops.on_cpu(), reason="only a CPU's time is estimated")
@pytest.mark.parametrize(("frozen", "hours"), [(0, 12), (1, 8)])
def test_a_long_runs_estimate_leaves_out_frozen_blocks(frozen, hours, capsys, monkeypatch):
    model, (config, _) = tiny.model(depth=2), load_config("mape_vit")
    config.optimizer.frozen_blocks = frozen
    a_steps_pass_an_hour = 2 * config.batch_size * model.operations / 3600
    monkeypatch.setattr(pose_run, "product_rate", lambda _: a_steps_pass_an_hour)
    pose_run._warn_if_slow(Recipe(config), model, steps=3)
    assert f"about {hours} hours" in capsys.readouterr().err


def test_a_run_that_ran_out_of_memory_may_change_its_config(
    coco_root, tmp_path, capsys, monkeypatch
):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(Trainer, "place", lambda *_: None)
    monkeypatch.setattr(Trainer, "compile", lambda *_: exhausted)
    for passes in (1, 2):
        arguments = train_arguments(coco_root, tmp_path, batch_size=8, accumulate=passes)
        assert f"out of memory with accumulate={passes}" in refusal(arguments, capsys)
