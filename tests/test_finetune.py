import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import tensorflow_datasets as tfds

import jaxpose
from datasets_tfds import to_record
from jaxpose.cli.main import main
from jaxpose.data.figures import render_figure
from jaxpose.keypoints.skeleton import COCO, Skeleton
from jaxpose.models.variables import nest
from jaxpose.weights.export import Weights, write_export
from jaxpose.weights.pretrained import Pretrained
from tests import exports, tiny
from tests.commands import refusal

WEIGHTS = Weights(tiny.card(), tiny.random_variables(tiny.card().model))


def test_joints_of_the_same_name_keep_their_head():
    old = tiny.model(tilt=True)
    card = dataclasses.replace(tiny.card(), model=old)
    variables, skeleton = (
        tiny.random_variables(old),
        Skeleton.from_names(["R_Wrist", "<tail>", "Nose"]),
    )
    new = old.clone(joints=3)
    kept = Pretrained.of(Weights(card, variables), Path()).variables(new, skeleton)
    images = np.random.default_rng(0).standard_normal((1, *tiny.SIZE, 3), np.float32)
    before, after = (
        jax.jit(model.apply)(nest(x), images, np.zeros(1, int)).maps
        for model, x in ((old, variables), (new, kept))
    )
    np.testing.assert_allclose(after[..., [0, 2]], before[..., [10, 0]], atol=1e-4)
    np.testing.assert_allclose(after[..., 1], before.mean(-1), atol=1e-4)


def test_records_load_through_tfds_in_their_own_modality(tmp_path):
    exports.yolo(tmp_path, {"val": exports.figures([1, 2], modality="infrared")})
    source = tfds.data_source("custom", split="validation", builder_kwargs={"root": tmp_path})
    assert to_record(source[1])["infrared"].people.keypoints.shape == (2, 5, 3)
    labels = tmp_path / "labels/val/2.txt"
    labels.write_text(labels.read_text().partition("\n")[0])
    source = tfds.data_source("custom", split="validation", builder_kwargs={"root": tmp_path})
    assert len(to_record(source[1])["infrared"].people.ids) == 1


@pytest.mark.parametrize(
    "names",
    [
        ["nose", "left_wrist", "right_wrist"],
        pytest.param([*COCO.names, *(f"=<script>{i}" for i in range(9))], marks=pytest.mark.slow),
    ],
)
def test_any_skeleton_in_two_unpaired_modalities_from_training_to_export(tmp_path, capsys, names):
    root, run = tmp_path / "data", tmp_path / "run"
    exports.cvat_xml(root / "rgb", {"default": exports.figures(range(1, 7), names)}, names)
    exports.cvat_xml(
        root / "ir", {"default": exports.figures(range(3, 7), names, "infrared")}, names
    )
    start = write_export(WEIGHTS, tmp_path / "start").parent
    fields = {"data.root": root, "model.pretrained": start, "steps": 3, "batch_size": 4}
    main(
        [
            "train",
            "--config=finetune",
            f"--workdir={run}",
            *(f"--config.{a}={b}" for a, b in fields.items()),
        ]
    )
    said = capsys.readouterr()
    assert "There is no validation split" in said.err
    assert ("before fine-tuning" in said.out) == (len(names) == 3)
    scores = json.loads((run / "evaluations/custom-validation/scores.json").read_text())
    assert (scores["people_v"], scores["people_ir"]) == (2, 2)
    assert "<script>" not in (run / "report.html").read_text()

    model = jaxpose.load(run)
    assert (model.skeleton.names, model.card.codec) == (tuple(names), WEIGHTS.card.codec)
    rows = "batch_stats/branch/stem_0/norm/mean"
    moved = jax.device_get(model._variables)[rows] != WEIGHTS.variables[rows]
    assert moved.all(1).tolist() == [True, True]
    frames = [(render_figure(1)["infrared"].pixels(), i / 10) for i in range(2)]
    assert [x.keypoints.shape for x in model.track(frames, "whole")] == [(1, len(names), 2)] * 2
    twice = [{"image_id": 6, "bbox": [20, 20, 80, 120], "score": x} for x in (0.9, 0.8)]
    (tmp_path / "boxes.json").write_text(json.dumps(twice))
    main(
        [
            "eval",
            f"--checkpoint={run}",
            "--dataset=custom",
            f"--root={root}",
            f"--boxes={tmp_path}/boxes.json",
        ]
    )
    assert (
        len(
            json.loads(
                (run / "evaluations/custom-validation-detector/predictions.json").read_text()
            )
        )
        == 2
    )
    main(["export", f"--checkpoint={run}", f"--out={tmp_path}/model.onnx"])


def test_methods_that_need_pairs_are_refused(tmp_path, capsys):
    command = [
        "train",
        "--config=mape_vit:demo",
        "--config.data.name=custom",
        f"--config.data.root={tmp_path}",
    ]
    assert "use --config=finetune" in refusal(command, capsys)
