"""`coco_mm` and `mpii_mm` under a learned translator."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from datasets_tfds import CocoMm, MpiiMm
from jaxpose.infrared import Gray
from tests import tiny
from tests.commands import REPOSITORY


def built(kind=CocoMm, **settings):
    builder = kind(**{"splits": ["train"]} | settings)
    builder.download_and_prepare()
    (split,) = builder.splits
    return builder.facts(split), [x["infrared"].image for x in builder.stored(split).records]


def test_the_weights_and_the_masks_are_on_record(coco_root, translator, tmp_path):
    facts, views = built(root=coco_root, translator=translator)
    assert facts["translator"] == f"icstn 1, K=2, weights {facts['weights']}"
    assert facts["masks"] == {"source": "labels", "labelled": 0, "unlabelled": 12}
    other = tiny.write_translator(tmp_path / "other", seed=1)
    assert not CocoMm(root=coco_root, splits=["train"], translator=other).is_prepared()

    root = shutil.copytree(coco_root, tmp_path / "coco")
    labels = json.loads((root / "annotations/person_keypoints_train2017.json").read_text())
    del labels["annotations"][1:]
    (root / "annotations/instances_train2017.json").write_text(json.dumps(labels))
    facts, masked = built(root=root, translator=translator)
    assert facts["masks"]["source"].startswith("COCO file")
    assert np.equal(views, masked).tolist() == [True] + [False] * 11
    assert built(root=root)[0]["masks"]["source"] == "labels"


def test_a_mix_takes_each_view_from_one_of_its_parts(coco_root, translator):
    gray, learned, mix = (
        built(root=coco_root, translator=x)[1] for x in ("gray", translator, f"gray+{translator}")
    )
    from_gray, from_learned = np.equal(mix, gray), np.equal(mix, learned)
    assert (from_gray ^ from_learned).all() and from_gray.any() and from_learned.any()


KILLED = """
import os, signal, sys
from datasets_tfds import CocoMm
def die(done, total):
    if done == 5:
        os.kill(os.getpid(), signal.SIGKILL)
settings = {"splits": ["train"], "translator": "gray", "progress": die}
CocoMm(root=sys.argv[1], data_dir=sys.argv[2], **settings).download_and_prepare()
"""


def test_a_killed_build_goes_on_to_the_same_records(coco_root, tmp_path, monkeypatch):
    process = subprocess.run([sys.executable, "-c", KILLED, coco_root, tmp_path], cwd=REPOSITORY)
    assert process.returncode == -signal.SIGKILL
    expected, calls, translate = built(root=coco_root, translator="gray"), [], Gray.__call__
    monkeypatch.setattr(Gray, "__call__", lambda *x: calls.append(1) or translate(*x))
    assert built(root=coco_root, translator="gray", data_dir=tmp_path) == expected
    assert len(calls) <= 12 - 5
    assert not [*tmp_path.rglob("unfinished*"), *tmp_path.rglob("incomplete*")]


@pytest.mark.slow
def test_mpii_needs_no_masks(real_data, translator):
    facts, views = built(MpiiMm, root=real_data / "mpii", splits=None, translator=translator)
    assert (facts["masks"], len(views)) == ({"source": "segmenter 1"}, 5)
