import json

import numpy as np
import pytest
import scipy.io

from datasets_tfds import MpiiMm
from jaxpose.cli.main import main
from jaxpose.data.figures import render_figure
from jaxpose.errors import UserError
from jaxpose.keypoints.skeleton import MPII
from tests.commands import train_arguments

JOINTS = np.random.default_rng(0).integers(20, 100, (8, 16, 2)).astype(float)
VALIDATION = [6, 4, 5]  # in the truth's order; the first four people are for training


def entry(person):
    return {
        "image": f"{person // 2}.jpg",
        "center": [61, 71],
        "scale": 0.5,
        "joints": JOINTS[person].tolist(),
        "joints_vis": [0] + [1] * 15,
    }


@pytest.fixture
def root(tmp_path):
    for folder in ("annot", "images"):
        (tmp_path / folder).mkdir()
    for number in range(4):
        (tmp_path / "images" / f"{number}.jpg").write_bytes(render_figure(number)["visible"].image)
    lists = {"a": range(4), "b": sorted(VALIDATION), "both": range(7)}
    for name, people in lists.items():
        (tmp_path / "annot" / f"{name}.json").write_text(json.dumps([*map(entry, people)]))
    (tmp_path / "annot" / "test.json").write_text(json.dumps([{"image": "0.jpg", "scale": 1}]))
    truth = {
        "pos_gt_src": JOINTS[VALIDATION].transpose(1, 2, 0),
        "jnt_missing": np.repeat([[1]] + [[0]] * 15, 3, axis=1),
        # Diagonals of 10, 20 and 30.
        "headboxes_src": np.array([[0, 0], [6, 8]])[..., None] * [1, 2, 3],
    }
    scipy.io.savemat(tmp_path / "annot" / "truth.mat", truth)
    return tmp_path


def scores(capsys, root, *flags):
    capsys.readouterr()
    main(["eval", "--dataset=mpii_mm", f"--root={root}", "--json", *flags])
    return json.loads(capsys.readouterr().out)


def test_the_published_hourglass_scores(real_data, capsys):
    root = real_data / "mpii"
    found = scores(capsys, root, f"--predictions={root / 'hourglass_s8_predictions.mat'}")
    rounded = [round(found[name], 2) for name in ("PCKh_v", "PCKh_head_v", "PCKh_wrist_v")]
    assert rounded == [89.09, 96.79, 85.32]
    assert len(MpiiMm.read(root, "validation").records) == 5


def test_files_are_found_by_content_and_heads_by_joints(root):
    assert len(MpiiMm.read(root, "train").records) == 2
    people = [record["visible"].people for record in MpiiMm.read(root, "validation").records]
    assert [x.head_sizes.tolist() for x in people] == [[12, 18], [6]]
    np.testing.assert_array_equal(people[0].keypoints[0, 1:, :2], JOINTS[4, 1:] - 1)
    assert people[0].keypoints[0, 0, 2] == 0
    assert people[0].boxes[0].tolist() == [10, 27.5, 100, 100]
    assert MPII.flip == (5, 4, 3, 2, 1, 0, 6, 7, 8, 9, 15, 14, 13, 12, 11, 10)
    (root / "annot" / "c.json").write_text(json.dumps([entry(0)]))
    with pytest.raises(UserError, match="both train lists"):
        MpiiMm.read(root, "train")


def test_errors_are_measured_in_head_sizes(root, capsys):
    scipy.io.savemat(root / "exact.mat", {"preds": JOINTS[VALIDATION]})
    scipy.io.savemat(root / "off.mat", {"preds": JOINTS[VALIDATION] + [3, 4]})
    flags = [f"--predictions={root}/{name}.mat" for name in ("exact", "off")]
    found = scores(capsys, root, *flags, "--modality=visible", "--modality=infrared")
    assert [found[x] for x in ("PCKh_v", "PCKh_ir", "mmPCKh")] == pytest.approx(
        [100, 200 / 3, 250 / 3]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"preds": JOINTS}, "one row for each person"),
        ({"x": 1}, "has no 'preds'"),
        (b"?", "MATLAB"),
    ],
)
def test_bad_predictions(root, capsys, content, message):
    path = root / "bad.mat"
    path.write_bytes(content) if isinstance(content, bytes) else scipy.io.savemat(path, content)
    with pytest.raises(SystemExit, match="2"):
        scores(capsys, root, f"--predictions={path}")
    assert message in capsys.readouterr().err


def test_a_model_trains_and_its_results_score_the_same_again(root, tmp_path_factory, capsys):
    run = tmp_path_factory.mktemp("run")
    main(train_arguments(root, run, data__name="mpii_mm", steps=1, model__depth=1))
    folder = run / "evaluations" / "mpii_mm-validation"
    stored = json.loads((folder / "scores.json").read_text())
    again = scores(capsys, root, f"--predictions={folder / 'predictions.json'}")
    assert again.items() <= stored.items()
    assert (stored["people_ir"], stored["masks"]["unlabelled"], "mmPCKh" in again) == (3, 3, True)
