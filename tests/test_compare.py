import csv
import json

import pytest

from jaxpose.cli.config import load_config
from jaxpose.cli.main import main
from jaxpose.training.workdir import Workdir
from tests import tiny

RUNS = {
    "plain": (["--config.method=visible"], 50.0),
    "both": (["--config.method=joint"], 60.0),
    "=1+1|<b>[red]": (["--config.mal.weight=0"], 62.5),
}


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, (flags, score) in RUNS.items():
        workdir = Workdir(tmp_path / name)
        workdir.write(load_config("mape_vit", flags)[0].to_dict(), tiny.card(), 9, "")
        (folder := workdir.evaluations / "rai_mm-test").mkdir(parents=True)
        scores = {"step": 9, "AP_v": 70.0, "mmAP": score, "low_light": {"AP_v": 30.0}}
        (folder / "scores.json").write_text(json.dumps(scores))

    def output(*flags):
        main(["compare", *RUNS, *flags])
        return capsys.readouterr().out

    return output


def test_gains_are_over_both_baselines(compare):
    plain, joint, mape = json.loads(compare("--json"))["results"]
    assert not {"over_visible", "over_joint"} & plain.keys()
    assert (joint["over_visible"], mape["over_visible"], mape["over_joint"]) == (10, 12.5, 2.5)
    assert (mape["method"], mape["AP_v_low_light"]) == ("mape, no MAL", 30)


def test_scores_on_other_labels_are_no_baseline(compare, tmp_path):
    (path,) = tmp_path.glob("both/evaluations/*/scores.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprint": "other"}))
    assert "over_joint" not in compare("--json")
    assert compare().count("rai_mm-test") == 2


def test_names_stay_text_in_every_format(compare):
    assert "=1+1|<b>[red]" in compare()
    assert r"| =1+1\|\<b\>\[red\] | mape, no MAL |" in compare("--format=markdown")
    last = [*csv.DictReader(compare("--format=csv").splitlines())][-1]
    assert (last["run"], last["over_joint"]) == ("'=1+1|<b>[red]", "2.5")


def test_a_folder_without_a_run_is_refused(compare, capsys):
    with pytest.raises(SystemExit, match="2"):
        compare(".")
    assert "not a workdir" in capsys.readouterr().err
