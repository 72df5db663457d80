import json

import pytest

from datasets_tfds import Uch
from jaxpose.cli.main import main
from jaxpose.errors import UserError
from tests import samples
from tests.commands import train_arguments


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "Set-B"
    for split, numbers in (("train", range(4)), ("test", range(2))):
        labels = root / "annotations" / f"thermalPose_{split}.json"
        samples.write_labelled(labels, root / split / "images", numbers, "infrared")
    return root


def test_results_are_scored_as_infrared_on_the_split_that_there_is(root, tmp_path, capsys):
    truth = samples.truth_as_results(root / "annotations" / "thermalPose_test.json")
    (tmp_path / "r.json").write_text(json.dumps(truth))
    main(["eval", "--dataset=uch", f"--root={root}", f"--predictions={tmp_path}/r.json", "--json"])
    scores = json.loads(capsys.readouterr().out)
    assert (scores["AP_ir"], scores["split"], "AP_v" in scores) == (100, "test", False)


def test_it_trains_and_scores_without_visible_images(root, tmp_path):
    changes = {"data__name": "uch", "method": "infrared", "steps": 1, "model__depth": 1}
    main(train_arguments(root, tmp_path / "run", **changes))
    scores = json.loads((tmp_path / "run/evaluations/uch-test/scores.json").read_text())
    assert scores["people_ir"] == 2


def test_another_splits_images_never_stand_in(root):
    (root / "test" / "images" / "1.jpg").unlink()
    with pytest.raises(UserError, match="a folder with all of"):
        Uch(root=root, splits=["test"])


def test_two_candidates_are_refused(root):
    assert Uch.sources(root, "test")[1] == root / "test" / "images"
    (root / "test" / "labels.json").write_text("{}")
    with pytest.raises(UserError, match="could both be the test labels"):
        Uch.read(root, "test")
