"""Mistakes on the command line, which must be named before anything is built or fetched."""

import pytest

from jaxpose.cli import datasets
from jaxpose.cli.config import load_config
from jaxpose.cli.main import main
from jaxpose.training.workdir import Workdir
from tests.commands import train_arguments


def refusal(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_szie": 8}, "Did you mean batch_size?"),
        ({"learning_rate": 1}, "Did you mean optimizer.learning_rate?"),
        ({"batch_size": "many"}, "batch_size takes int values"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 7, "accumulate": 2}, "do not divide"),
        ({"data__root": "/no/such/folder"}, "/no/such/folder: no such folder"),
        ({"data__name": "rai_mm"}, "rai_mm has no split 'train'"),
        ({"data__translator": "warm"}, "one of gray, heat"),
        ({"method": "both"}, "one of visible, infrared, joint, mape"),
        ({"model__heads": 3}, "model.heads must divide"),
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
