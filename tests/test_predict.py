import json

import cv2
import numpy as np
import pytest
from PIL import Image

import jaxpose
from jaxpose.cli.main import main
from jaxpose.data.figures import render_figure
from jaxpose.errors import FetchError, UserError
from jaxpose.formats.images import read_image
from jaxpose.keypoints.geometry import overlaps
from jaxpose.weights import huggingface
from jaxpose.weights.export import Weights, write_export
from tests import tiny
from tests.commands import refusal

THERMAL = render_figure(1)["infrared"].pixels()[..., 0]
PHOTO = render_figure(1)["visible"].pixels()


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    weights = Weights(tiny.card(), tiny.random_variables(tiny.card().model))
    return write_export(weights, tmp_path_factory.mktemp("model")).parent


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def predict(folder, checkpoint, **options):
    options = {"boxes": "whole", "precision": "float32"} | options
    summary = jaxpose.predict(folder, folder.with_name("out"), checkpoint, **options)
    entries = json.loads((folder.with_name("out") / "keypoints.json").read_text())
    return {entry["file_name"]: entry for entry in entries}, summary


def assert_all_alike(entries, modality):
    assert {entry["modality"] for entry in entries.values()} == {modality}
    first, *rest = entries.values()
    for entry in rest:
        np.testing.assert_allclose(
            entry["keypoints"], first["keypoints"], atol=0.1, err_msg=entry["file_name"]
        )


def test_a_thermal_picture_gives_the_same_joints_however_it_is_saved(folder, checkpoint):
    counts, rgb = THERMAL + np.uint16(7900), np.dstack([THERMAL] * 3)
    saved = {
        "8.png": THERMAL,
        "16.png": counts,
        "16.tif": counts,
        "16.pgm": counts,
        "16 colour.png": np.dstack([counts] * 3),
        "signed.tiff": THERMAL - np.int16(100),
        "degrees.tif": np.float32(THERMAL / 12 - 5),
        "rgb.bmp": rgb,
        "rgba.png": np.dstack([rgb, np.full_like(THERMAL, 255)]),
        "jet.png": cv2.applyColorMap(THERMAL, cv2.COLORMAP_JET),
    }
    for name, pixels in saved.items():
        assert cv2.imwrite(folder / name, pixels)
    for mode in ("P", "LA"):
        Image.fromarray(THERMAL).convert(mode).save(folder / f"{mode}.png")
    (folder / "8.png").rename(folder / "été 热 <b>.PNG")
    entries, summary = predict(folder, checkpoint)
    assert (len(entries), summary["modalities"]) == (12, {"infrared": 12})
    assert_all_alike(entries, "infrared")
    overlays = {path.name for path in folder.with_name("out").glob("*.png")}
    assert len(overlays) == 12 and {"été 热 <b>_pose.png", "16.tif_pose.png"} < overlays


def test_one_hot_pixel_flattens_neither_the_crop_nor_the_overlay(folder, checkpoint):
    counts = THERMAL + np.uint16(7900)
    counts[counts == counts.max()] -= 1
    place = np.unravel_index(counts.argmax(), counts.shape)
    for name, value in (("plain", counts.max() + 1), ("hot", 65_535)):
        counts[place] = value
        cv2.imwrite(folder / f"{name}.png", counts)
    assert_all_alike(predict(folder, checkpoint)[0], "infrared")
    assert read_image(folder.with_name("out") / "hot_pose.png").std() > 40


def test_a_photograph_gives_the_same_joints_as_displayed(folder, checkpoint):
    image, exif = Image.fromarray(PHOTO), Image.Exif()
    exif[0x0112] = 6
    image.save(folder / "a.png")
    image.save(folder / "b.webp", lossless=True)
    image.convert("RGBA").save(folder / "c.tif")
    image.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)
    cv2.imwrite(folder / "deep.png", PHOTO[..., ::-1] * np.uint16(257))
    entries, _ = predict(folder, checkpoint)
    assert_all_alike(entries, "visible")
    model = jaxpose.load(checkpoint, precision="float32")
    expected = np.reshape(entries["a.png"]["keypoints"], (1, -1, 3))[..., :2]
    for form in (PHOTO, image.convert("CMYK"), Image.open(folder / "turned.png")):
        np.testing.assert_allclose(model(form, "whole").keypoints, expected, atol=0.01)


def test_black_flat_and_dark_frames_give_finite_joints(folder, checkpoint):
    frames = {"zero": 0 * PHOTO, "flat": np.full((9, 9), 8000, "u2"), "one": PHOTO[:1, :1]}
    for name, pixels in (frames | {"dark": PHOTO // 50}).items():
        cv2.imwrite(folder / f"{name}.png", pixels)
    entries, _ = predict(folder, checkpoint)
    assert np.isfinite([entry["keypoints"] for entry in entries.values()]).all()
    assert (len(entries), entries["dark.png"]["modality"]) == (4, "visible")
    assert read_image(folder.with_name("out") / "dark_pose.png").mean() > 60


def test_bad_files_are_listed_and_the_rest_are_done(folder, checkpoint, capsys):
    cv2.imwrite(folder / "good.png", THERMAL)
    cv2.imwrite(folder / "nan.tif", np.float32(np.where(THERMAL > 200, np.nan, THERMAL)))
    cv2.imwritemulti(folder / "stack.tif", [THERMAL, THERMAL])
    (folder / "cut.png").write_bytes((folder / "good.png").read_bytes()[:900])
    for name in ("empty.jpg", "empty.mp4"):
        (folder / name).touch()
    command = ["predict", folder, "--out", folder, "--checkpoint", checkpoint, "--boxes=whole"]
    for _ in range(2):  # the second passes over the first one's overlay
        listed = refusal(command, capsys).partition("5 of the files could not be read")[2]
        assert all(x in listed for x in ("nan.tif", "stack.tif", "cut.png", "empty.j", "empty.m"))
        assert len(json.loads((folder / "keypoints.json").read_text())) == 1


@pytest.mark.parametrize("name", ["keypoints.json", "1_pose.png"])
def test_a_users_file_is_never_replaced(folder, checkpoint, name):
    cv2.imwrite(folder / "1.png", THERMAL)
    (folder / name).write_text("[]")
    with pytest.raises(UserError, match=f"{name} would be overwritten"):
        jaxpose.predict(folder / "1.png", folder, checkpoint, boxes="whole")


def test_predict_and_eval_give_the_same_joints(rai_root, checkpoint, tmp_path, capsys):
    shared = [f"--checkpoint={checkpoint}", f"--out={tmp_path}", "--precision=float32", "--json"]
    labels = rai_root / "annotations/person_keypoints_ir.json"
    main(["eval", "--dataset=rai_mm", f"--root={rai_root}", "--modality=infrared", *shared])
    main(["predict", str(rai_root / "images/ir"), f"--boxes={labels}", *shared])
    assert json.loads(capsys.readouterr().out.splitlines()[1])["poses"] == 5
    scored = json.loads(
        (tmp_path / "evaluations/rai_mm-test-infrared-float32/predictions.json").read_text()
    )
    for ours, theirs in zip(
        json.loads((tmp_path / "keypoints.json").read_text()), scored, strict=True
    ):
        assert (ours["image_id"], ours["modality"]) == (theirs["image_id"], "infrared")
        np.testing.assert_allclose(ours["keypoints"], theirs["keypoints"], atol=0.01)
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-4)


def test_boxes_are_matched_by_name_or_id_and_checked(folder, checkpoint):
    for name in ("007", "side/cat", "nobody"):
        (folder / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(folder / f"{name}.png", THERMAL)
    boxes = [
        {"image_id": 7, "bbox": [1, 2, 50, 90], "score": 0.5},
        {"image_id": 7, "bbox": [1, 2, 50, 90], "category_id": 3},
        {"image_id": 8, "file_name": "side\\cat.JPG", "bbox": [3, 4, 50, 90]},
    ]
    (path := folder.with_name("boxes.json")).write_text(json.dumps(boxes))
    entries, summary = predict(folder, checkpoint, boxes=path)
    assert {name: (x["image_id"], x["bbox"][0]) for name, x in entries.items()} == {
        "007.png": (7, 1),
        "side/cat.png": (8, 3),
    }
    assert (summary["frames"], summary["poses"]) == (3, 2)
    image = {"id": 1, "file_name": "007.png", "height": 128, "width": 160}
    person = {"id": 1, "name": "person"}
    path.write_text(json.dumps({"images": [image], "annotations": [], "categories": [person]}))
    with pytest.raises(UserError, match="resized or rotated"):
        jaxpose.predict(folder / "007.png", folder.with_name("out"), checkpoint, boxes=path)
    assert "cat.png" in (folder.with_name("out") / "keypoints.json").read_text()


def test_without_the_default_model_it_says_what_to_do(monkeypatch):
    def offline(source):
        raise FetchError(source)

    monkeypatch.setattr(huggingface, "locate", offline)
    with pytest.raises(UserError, match=r"Download config\.json .*vitpose-plus-small"):
        jaxpose.load()


def test_the_detector_finds_people_in_heat_and_in_the_dark(real_data, checkpoint):
    model, root = jaxpose.load(checkpoint), real_data / "rai-mm"
    labels = json.loads((root / "annotations/person_keypoints.json").read_text())
    tallest = max(labels["annotations"], key=lambda x: x["bbox"][3] * (47 < x["image_id"] < 681))
    name = f"{tallest['image_id']:05}.png"
    counts = read_image(root / "images/ir" / name) * np.uint16(3) + 7900
    for frame in (counts, read_image(root / "images/vis" / name) // 40):
        assert overlaps(model(frame).boxes, np.array([tallest["bbox"]])).max() > 0.6
    assert len(model(np.zeros((480, 640), np.uint8))) == 0
