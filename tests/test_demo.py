"""The demo from end to end, and what can be done with its workdir."""

import json
import shutil
import socket

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxpose
from jaxpose.cli.main import main
from jaxpose.formats.images import read_image
from tests.commands import finish, losses, run, start


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")  # as a user runs it
        run(["train", "--config=configs/mape_vit.py:demo", f"--workdir={folder}"])
    return folder


@pytest.fixture
def score(workdir, rai_root, capsys):
    def score(*flags, root=rai_root):
        source = (
            []
            if any(f.startswith(("--pred", "--check")) for f in flags)
            else [f"--checkpoint={workdir}"]
        )
        capsys.readouterr()
        main(["eval", *source, "--dataset=rai_mm", f"--root={root}", "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return score


def test_it_learns_both_modalities_and_reports(workdir):
    scores = json.loads((workdir / "evaluations" / "demo-validation" / "scores.json").read_text())
    assert min(scores["AP_v"], scores["AP_ir"]) >= 50
    page = (workdir / "report.html").read_text()
    assert f"{scores['mmAP']:.1f}" in page
    assert "Infrared: worst" in page
    assert "data:image/png" in page


def test_tensorboard_holds_the_logged_losses(workdir):
    events = EventAccumulator(str(workdir / "tensorboard")).Reload()
    logged = {event.step: event.value for event in events.Scalars("loss")}
    assert logged == pytest.approx(losses(workdir))


def test_another_config_is_refused_with_the_difference(workdir, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--config=mape_vit:demo", f"--workdir={workdir}", "--config.seed=4"])
    assert "seed: 0 there, 4 here" in capsys.readouterr().err


def test_five_people_score_alike_on_any_devices_and_hosts(workdir, rai_root, tmp_path):
    def flags(name):
        return [
            "eval",
            f"--checkpoint={workdir}",
            "--dataset=rai_mm",
            f"--root={rai_root}",
            "--json",
            f"--out={tmp_path / name}",
        ]

    printed = {str(devices): run(flags(str(devices)), devices)[0] for devices in (1, 2, 4)}
    with socket.create_server(("127.0.0.1", 0)) as free:
        joint = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2"]
    hosts = [start([*flags("hosts"), *joint, f"--host={host}"]) for host in range(2)]
    printed["hosts"], silent = (finish(process)[0] for process in hosts)
    assert not silent
    for name, text in printed.items():
        assert json.loads(text) == json.loads(printed["1"])
        poses = json.loads(
            (tmp_path / name / "evaluations" / "rai_mm-test" / "predictions.json").read_text()
        )
        assert sorted(pose["image_id"] for pose in poses) == sorted(2 * [*range(4000, 4005)])


def test_the_export_the_results_file_and_python_agree_with_the_workdir(
    score, workdir, rai_root, tmp_path
):
    scores = score()
    assert scores["boxes"] == "true"
    assert scores["AP_ir"] > 50
    main(["export", f"--checkpoint={workdir}", f"--out={tmp_path}"])
    assert score(f"--checkpoint={tmp_path}") == scores | {"step": None}
    results = workdir / "evaluations" / "rai_mm-test" / "predictions.json"
    assert score(f"--predictions={results}").items() <= scores.items()

    labels = json.loads((rai_root / "annotations" / "person_keypoints_ir.json").read_text())
    image = read_image(rai_root / "images" / "ir" / "4004.jpg")
    people = jaxpose.load(tmp_path)(image, [labels["annotations"][-1]["bbox"]], "infrared")
    scored = np.reshape(json.loads(results.read_text())[-1]["keypoints"], (17, 3))
    np.testing.assert_allclose(people.keypoints[0], scored[:, :2], atol=0.1)


def test_detector_boxes(score, rai_root, tmp_path):
    people = json.loads((rai_root / "annotations" / "person_keypoints.json").read_text())[
        "annotations"
    ]
    boxes = [
        {"image_id": p["image_id"], "bbox": p["bbox"], "category_id": 1, "score": 0.5}
        for p in people
    ]
    (tmp_path / "twice.json").write_text(json.dumps(2 * boxes))
    (tmp_path / "none.json").write_text("[]")
    twice = score(f"--boxes={tmp_path / 'twice.json'}")
    assert (twice["boxes"], twice["mmAP"]) == ("detector", score()["mmAP"])
    assert score(f"--boxes={tmp_path / 'none.json'}", f"--out={tmp_path}")["mmAP"] == 0
    assert (
        json.loads(
            (tmp_path / "evaluations" / "rai_mm-test-detector" / "predictions.json").read_text()
        )
        == []
    )


def test_joints_are_matched_by_name(workdir, coco_root, tmp_path, capsys):
    root = shutil.copytree(coco_root, tmp_path / "coco")
    path = root / "annotations" / "person_keypoints_val2017.json"
    labels = json.loads(path.read_text())
    labels["categories"][0]["keypoints"].reverse()
    for person in labels["annotations"]:
        person["keypoints"] = np.reshape(person["keypoints"], (17, 3))[::-1].ravel().tolist()
    path.write_text(json.dumps(labels))
    main(["eval", f"--checkpoint={workdir}", "--dataset=coco_mm", f"--root={root}", "--json"])
    assert json.loads(capsys.readouterr().out)["AP_v"] > 50


def test_file_names_stay_text_in_the_report(score, rai_root, tmp_path):
    root = shutil.copytree(rai_root, tmp_path / "rai")
    (root / "images" / "vis" / "4003.jpg").rename(root / "images" / "vis" / '"><script>.jpg')
    path = root / "annotations" / "person_keypoints.json"
    path.write_text(path.read_text().replace("4003.jpg", r"\"><script>.jpg"))
    score(f"--out={tmp_path}", root=root)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;.jpg" in page


def test_scoring_replaces_neither_a_fuller_result_nor_a_strangers_report(
    score, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("HOME", str(tmp_path))
    score("--out=~/out")
    assert "AP_v" not in score("--out=~/out", "--modality=infrared")
    kept = {path.name for path in (tmp_path / "out" / "evaluations").iterdir()}
    assert kept == {"rai_mm-test", "rai_mm-test-infrared"}
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        score("--out=~")
    assert "not written by jaxpose" in capsys.readouterr().err
