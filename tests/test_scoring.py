"""Results files through `jaxpose eval`."""

import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxpose.cli.main import main
from tests.samples import truth_as_results

VISIBLE, INFRARED = "annotations/person_keypoints.json", "annotations/person_keypoints_ir.json"


@pytest.fixture
def score(tmp_path, capsys):
    def score(root, dataset="rai_mm", *flags, **results):
        for modality, entries in results.items():
            (path := tmp_path / f"{modality}.json").write_text(json.dumps(entries))
            flags += (f"--predictions={path}", f"--modality={modality}")
        capsys.readouterr()
        main(["eval", f"--dataset={dataset}", f"--root={root}", "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return score


def test_truth_scores_100_with_ids_from_0_and_no_images(score, rai_root, tmp_path):
    shutil.copytree(rai_root / "annotations", tmp_path / "annotations")
    scores = score(tmp_path, visible=truth_as_results(rai_root / VISIBLE))
    assert (scores["AP_v"], scores["AR_v"], scores["people_v"]) == (100, 100, 5)
    assert not {"AP_ir", "mmAP", "low_light"} & scores.keys()


def test_no_detections_score_0(score, rai_root):
    scores = score(rai_root, infrared=[])
    assert (scores["AP_ir"], scores["AR_ir"]) == (0, 0)


def test_modalities_are_scored_apart_and_by_lighting(score, rai_root):
    lit_only = truth_as_results(rai_root / VISIBLE)[2:]
    scores = score(rai_root, visible=lit_only, infrared=truth_as_results(rai_root / INFRARED))
    assert [scores[name] for name in ("AR_v", "AR_ir", "mmAR", "diAR")] == pytest.approx(
        [60, 100, 80, 40]
    )
    assert scores["mmAP"] == pytest.approx((scores["AP_v"] + 100) / 2)
    assert (scores["well_lit"]["mmAP"], scores["low_light"]["mmAP"]) == (100, 50)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{"image_id": 7, "keypoints": [0] * 51, "score": 1}], "image 7, which this split lacks"),
        ([{"image_id": 4000, "keypoints": [0] * 42, "score": 1}], "42 values, not 51"),
        ([{"image_id": 4000, "keypoints": [0] * 51}], "has no 'score'"),
        ({"annotations": []}, "not a COCO results file"),
    ],
)
def test_bad_results_are_named(score, rai_root, capsys, entries, message):
    with pytest.raises(SystemExit, match="2"):
        score(rai_root, visible=entries)
    assert message in capsys.readouterr().err


def test_real_rai_mm_against_itself(score, real_data):
    root = real_data / "rai-mm"
    scores = score(
        root, visible=truth_as_results(root / VISIBLE), infrared=truth_as_results(root / INFRARED)
    )
    assert (scores["mmAP"], scores["mmAR"], scores["diAP"], scores["low_light"]["mmAP"]) == (
        100,
        100,
        0,
        100,
    )


def test_noisy_results_on_real_coco_equal_plain_pycocotools(score, real_data):
    labels = real_data / "coco" / "annotations" / "person_keypoints_val2017.json"
    rng = np.random.default_rng(0)
    results = [
        entry
        | {"keypoints": rng.normal(entry["keypoints"], 4).tolist(), "score": round(rng.random(), 1)}
        for entry in 2 * truth_as_results(labels)
    ]
    scores = score(real_data / "coco", "coco_mm", visible=results)
    truth = COCO(labels)
    reference = COCOeval(truth, truth.loadRes(results), "keypoints")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert 20 < scores["AP_v"] < 80
    found = [scores[f"{name}_v"] for name in ("AP", "AP50", "AP75", "AR")]
    assert found == pytest.approx(100 * reference.stats[[0, 1, 2, 5]], abs=1e-6)


def test_ids_that_became_floats_still_match(coco_root, tmp_path, capsys):
    truth = truth_as_results(coco_root / "annotations" / "person_keypoints_val2017.json")
    path = tmp_path / "results.json"
    path.write_text(json.dumps([x | {"image_id": float(x["image_id"])} for x in truth]))
    main(["eval", "--dataset=coco_mm", f"--root={coco_root}", f"--predictions={path}", "--json"])
    assert json.loads(capsys.readouterr().out)["AP_v"] == 100
