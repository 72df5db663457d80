import functools
import http.server
import json
import logging
import os
import shutil
import socket
import sys
import threading

import cv2
import numpy as np
import pytest
import tensorflow_datasets as tfds

from datasets_tfds import CocoMm, coco_mm, to_record
from jaxpose.errors import UserError
from tests import samples

VALIDATION = "annotations/person_keypoints_val2017.json"


def source(root, split="validation", **settings):
    return tfds.data_source("coco_mm", split=split, builder_kwargs={"root": root, **settings})


@pytest.fixture
def own_root(coco_root, tmp_path):
    return shutil.copytree(coco_root, tmp_path / "cöco set")


def test_coco_mm_keeps_the_photograph_and_adds_a_view(coco_root):
    before = sorted(coco_root.rglob("*"))
    examples = source(coco_root, "train", translator="gray")
    visible, infrared = (to_record(examples[3])[name] for name in ("visible", "infrared"))
    assert len(examples) == 12
    assert visible.image == (coco_root / "train2017" / "2003.jpg").read_bytes()
    grey = cv2.cvtColor(visible.pixels(), cv2.COLOR_RGB2GRAY)
    assert np.abs(infrared.pixels()[..., 0] - grey.astype(int)).mean() < 2
    labels = CocoMm.read(coco_root, "train").records[3]["visible"].people
    np.testing.assert_array_equal(infrared.people.keypoints, labels.keypoints)
    assert sorted(coco_root.rglob("*")) == before
    assert "tensorflow" not in sys.modules


def test_rai_mm(rai_root):
    examples = tfds.data_source("rai_mm", split="test", builder_kwargs={"root": rai_root})
    record = to_record(examples[4])
    assert (len(examples), record["infrared"].image_id) == (5, 4004)
    assert record["infrared"].image == (rai_root / "images" / "ir" / "4004.jpg").read_bytes()


def test_a_change_gives_a_fresh_build(own_root):
    def infrared(**settings):
        return source(own_root, splits=["validation"], **settings)[0]["infrared"]["image"]

    first = infrared()
    assert CocoMm(root=own_root, splits=["val"]).is_prepared()
    assert len({first, infrared(translator="gray"), infrared(seed=1)}) == 3
    labels = own_root / VALIDATION
    labels.write_text(labels.read_text())
    assert not CocoMm(root=own_root, splits=["val"]).is_prepared()
    assert infrared() == first
    shutil.copy2(own_root / "val2017" / "3001.jpg", own_root / "val2017" / "3000.jpg")
    assert infrared() != first


def test_one_split_needs_only_its_files_and_keeps_empty_images(own_root):
    shutil.rmtree(own_root / "train2017")
    (own_root / "annotations" / "person_keypoints_train2017.json").unlink()
    labels = json.loads((own_root / VALIDATION).read_text())
    del labels["annotations"][0]
    (own_root / VALIDATION).write_text(json.dumps(labels))
    people = to_record(source(own_root)[0])["visible"].people
    assert (people.keypoints.shape, people.boxes.shape, len(people.posed)) == (
        (0, 17, 3),
        (0, 4),
        0,
    )


@pytest.mark.parametrize("fault", ["missing", "cut short", "displayed at"])
def test_a_bad_image_is_named(own_root, fault):
    path = own_root / "val2017" / "3002.jpg"
    if fault == "missing":
        path.unlink()
    elif fault == "cut short":
        path.write_bytes(path.read_bytes()[:2000])
    else:
        path.write_bytes(cv2.imencode(".jpg", np.zeros((9, 9), np.uint8))[1].tobytes())
    with pytest.raises(UserError, match=r"3002\.jpg"):
        source(own_root, splits=["validation"])
    assert not CocoMm(root=own_root, splits=["validation"]).is_prepared()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for COCO's server, on the loopback interface."""
    (site := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        monkeypatch.setattr(coco_mm, "SERVER", f"http://127.0.0.1:{running.server_port}")
        yield site
        running.shutdown()


def test_without_a_root_coco_is_downloaded_and_the_size_said_first(
    server, coco_root, caplog, monkeypatch
):
    for folder, (place, _) in coco_mm._ARCHIVES.items():
        shutil.make_archive(server / place.removesuffix(".zip"), "zip", coco_root, folder)
    monkeypatch.setattr(logging.getLogger("datasets_tfds"), "propagate", True)
    with caplog.at_level(logging.INFO, "datasets_tfds"):
        assert len(tfds.data_source("coco_mm", split="train")) == 12
    assert "20.4 GB" in caplog.text


def test_a_failed_download_says_what_to_fetch(server, tmp_path):
    with pytest.raises(UserError, match=r"(?s)zips/train2017\.zip.*unzip them into"):
        tfds.data_source("coco_mm", split="train", data_dir=tmp_path)


def test_an_unreachable_server_is_reported_without_retrying(tmp_path, caplog, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(coco_mm, "SERVER", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UserError, match=r"(?s)ConnectionError.*unzip them into"):
            tfds.data_source("coco_mm", split="train", data_dir=tmp_path)
    assert "Retrying" not in caplog.text


@pytest.mark.slow
def test_a_build_past_one_gibibyte(tmp_path):
    samples.write_coco(tmp_path)
    labels = json.loads((tmp_path / VALIDATION).read_text())
    # Decoders ignore what follows a JPEG's end.
    with (tmp_path / "val2017" / "3000.jpg").open("ab") as file:
        file.write(os.urandom(1 << 20))
    labels["images"] += [labels["images"][0] | {"id": number} for number in range(1300)]
    (tmp_path / VALIDATION).write_text(json.dumps(labels))
    builder = CocoMm(root=tmp_path, splits=["validation"], data_dir=tmp_path / "built")
    builder.download_and_prepare()
    assert builder.info.splits["validation"].num_bytes > 1.2 * 2**30
    assert builder.stored("validation").records[-1]["visible"].image_id == 1299
    assert "tensorflow" not in sys.modules
    shutil.rmtree(tmp_path / "built")
