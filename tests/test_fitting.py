"""Each architecture learns a few real images by heart, through the two scripts."""

import json

import pytest

from tests.commands import run

pytestmark = pytest.mark.slow

IMAGES = (127263, 163118, 429761)
STILL = {"half_body_chance": 0, "scale": 0.05, "rotation_chance": 0, "shift_chance": 0}
BOTTOM_UP = {"augmentation.shift_chance": 1, "sigma": 1.5, "batch_size": 3}


@pytest.fixture(scope="module")
def few(real_data, tmp_path_factory):
    """Three images as both splits, each of two large people whose boxes overlap."""
    labels = json.loads(
        (real_data / "coco/annotations/person_keypoints_train2017.json").read_text()
    )
    labels["images"] = [x for x in labels["images"] if x["id"] in IMAGES]
    labels["annotations"] = [x for x in labels["annotations"] if x["image_id"] in IMAGES]
    root = tmp_path_factory.mktemp("few")
    (root / "annotations").mkdir()
    for split in ("train2017", "val2017"):
        (root / split).symlink_to(real_data / "coco/train2017")
        (root / f"annotations/person_keypoints_{split}.json").write_text(json.dumps(labels))
    return root


@pytest.mark.parametrize(
    "family", ["vit", "fepose", "resnet", "hrnet", "hrformer", "higherhrnet", "infpose"]
)
def test_it_fits(family, few, tmp_path):
    fields = {f"augmentation.{name}": x for name, x in STILL.items()} | {"data.root": few}
    fields |= BOTTOM_UP if family in ("higherhrnet", "infpose") else {}
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    run(["train", f"--config=mape_{family}:small", f"--workdir={tmp_path}", *flags])
    out, _ = run(
        ["eval", f"--checkpoint={tmp_path}", "--dataset=coco_mm", f"--root={few}", "--json"]
    )
    scores = json.loads(out)
    print(family, scores["AP_v"], scores["AP_ir"])
    assert min(scores["AP_v"], scores["AP_ir"]) >= 80
