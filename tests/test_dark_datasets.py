import json
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

from datasets_tfds import Exlpose, Llip, to_record
from jaxpose.cli.main import main
from jaxpose.errors import UserError
from jaxpose.formats.files import write_atomically
from jaxpose.formats.lol import list_lol
from jaxpose.weights.export import Weights, write_export
from tests import samples, tiny


@pytest.fixture
def llip(tmp_path):
    return samples.write_llip(tmp_path / "llip")


def edit(path, change):
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))


def score(capsys, *flags):
    main(["eval", "--json", *map(str, flags)])
    return json.loads(capsys.readouterr().out)


def score_truth(dataset, root, labels, tmp_path, capsys, *flags):
    (results := tmp_path / "results.json").write_text(json.dumps(samples.truth_as_results(labels)))
    return score(capsys, f"--dataset={dataset}", "--root", root, "--predictions", results, *flags)


def test_llip_loads_through_tfds_with_its_tags(llip):
    source = tfds.data_source("llip", split="test", builder_kwargs={"root": llip})
    frame = to_record(source[2])["visible"]
    assert (len(source), frame.tags["sequence"], frame.tags["subject"]) == (6, "walk_1", 3)
    np.testing.assert_allclose(frame.tags["keypoints_3d"], frame.people.keypoints.reshape(1, -1))
    assert frame.people.boxes.tolist() == [[0, 0, 128, 160]]
    assert frame.people.areas[0] == pytest.approx(
        0.53 * np.ptp(frame.people.keypoints[0, :, :2], axis=0).prod()
    )
    assert frame.pixels().mean() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("start", ["images/test/", "test\\"])
def test_a_llip_name_may_start_higher_up(llip, start):
    expected = [x["visible"].path for x in Llip.read(llip, "test").records]
    edit(
        llip / "annotations/test.json",
        lambda x: [image.update(file_name=start + image["file_name"]) for image in x["images"]],
    )
    assert [x["visible"].path for x in Llip.read(llip, "test").records] == expected


def test_llip_results_are_binned_by_their_tags_without_images(llip, tmp_path, capsys):
    labels = llip / "annotations/test.json"
    edit(labels, lambda x: [image.update(mean_intensity=1.5) for image in x["images"]])
    shutil.rmtree(llip / "images")
    scores = score_truth("llip", llip, labels, tmp_path, capsys, "--modality=dark")
    assert (scores["AP_v"], scores["MPJPE"], scores["ELL"]["PCP"]) == (100, 0, 100)
    assert "FLL" not in scores


def test_llip_joints_must_be_named_and_may_be_paired(llip):
    labels = llip / "annotations/test.json"
    category = {"keypoints": [f"marker {i}" for i in range(17)], "flip_pairs": [[1, "marker 4"]]}
    edit(labels, lambda x: x["categories"][0].update(category))
    skeleton = Llip.read(llip, "test").skeleton
    assert (skeleton.flip[:5], skeleton.can_mirror) == ((0, 4, 2, 3, 1), True)
    edit(labels, lambda x: x["categories"][0].update(flip_pairs=[[1, 2], [2, 3]]))
    with pytest.raises(UserError, match="Flipping twice"):
        Llip.read(llip, "test")
    edit(labels, lambda x: x.pop("categories"))
    with pytest.raises(UserError, match="name them under"):
        Llip.read(llip, "test")


def test_llip_validation_shares_no_sequence_with_training(llip):
    shutil.copy(llip / "annotations/train.json", llip / "annotations/val.json")
    with pytest.raises(UserError, match="share the sequence walk_0"):
        Llip.read(llip, Llip.default_split(llip))


def test_exlposes_low_light_labels_may_name_the_bright_twin(tmp_path):
    labels = tmp_path / "Annotations/ExLPose/ExLPose_test_LL-Hard.json"
    samples.write_labelled(labels.parent.with_name("x.json"), tmp_path / "x", [1])
    names = {
        light: f"{light}/v_{light}_52__gain_{len(light)}.40.png" for light in ("bright", "dark")
    }
    for name in names.values():
        write_atomically(tmp_path / "ExLPose" / name, b"")
    document = json.loads(labels.parent.with_name("x.json").read_text())
    document["images"][0]["file_name"] = names["bright"]
    for path in (labels, labels.with_name("ExLPose_test_WL.json")):
        write_atomically(path, json.dumps(document))
    for split, light in (("LL-H", "dark"), ("hard", "dark"), ("WL", "bright")):
        (record,) = Exlpose.read(tmp_path, Exlpose.split_named(split)).records
        assert record["visible"].path == tmp_path / "ExLPose" / names[light]


def test_a7m3_against_itself_is_100(real_data, tmp_path, capsys):
    root = real_data / "exlpose"
    scores = score_truth("exlpose", root, root / "ExLPose-OC_test_A7M3.json", tmp_path, capsys)
    assert (scores["split"], scores["people_v"], scores["AP_v"]) == ("a7m3", 466, 100)
    assert (scores["MPJPE"], scores["PCKh"]) == (0, 100)
    assert Exlpose.read(root, "a7m3").skeleton.sigmas[-4:] == (0.089, 0.089, 0.079, 0.079)


def test_a_coco_model_is_scored_on_the_joints_that_it_has(real_data, tmp_path, capsys):
    write_export(Weights(tiny.card(), tiny.random_variables(tiny.card().model)), tmp_path)
    scores = score(
        capsys, "--dataset=exlpose", "--root", real_data / "exlpose", "--checkpoint", tmp_path
    )
    assert (scores["unscored"], scores["FLL"]["people_v"]) == (["head", "neck"], 6)


def test_lol_gives_its_dark_images(real_data):
    assert [path.parent.name for path in list_lol(real_data / "lol")] == ["low"] * 5
