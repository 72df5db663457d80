import json

import cv2
import jax
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

from jaxpose.cli.main import main
from jaxpose.formats.images import read_image
from jaxpose.inference.loading import read_translator
from jaxpose.inference.translation import Learned
from jaxpose.models.variables import nest
from tests import samples
from tests.commands import refusal


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return samples.write_pairs(tmp_path, ("vis", "ir"), "labels", count=3)


def translate(capsys, *flags):
    main(["translate", "--json", *map(str, flags)])
    return json.loads(capsys.readouterr().out)


def test_scores_are_those_of_the_files(root, translator, capsys):
    flags = ["vis", "--out=out", f"--checkpoint={translator}", "--masks=labels", "--reference=ir"]
    summary = translate(capsys, *flags)
    real = [read_image(root / "ir" / f"{i}.jpg") for i in range(3)]

    def score(pictures):
        return np.mean([peak_signal_noise_ratio(*x) for x in zip(real, pictures, strict=True)])

    assert summary["PSNR"] == pytest.approx(
        score(read_image(root / "out" / f"{i}.png") for i in range(3))
    )
    flat = [score(np.full_like(x, level) for x in real) for level in range(256)]
    assert (summary["flat"]["level"], summary["flat"]["PSNR"]) == (
        np.argmax(flat),
        pytest.approx(max(flat)),
    )
    assert {"SSIM", "PSNR"} <= summary["gray"].keys() & summary["cstm"].keys()
    assert summary["masks"].startswith("label images")
    assert (root / "out" / "contact_sheet.png").exists()
    assert (
        translate(capsys, *flags)
        == summary
        == json.loads((root / "out/translation.json").read_text())
    )


def test_translation_is_what_was_trained(translator):
    rng, (card, variables, *_) = np.random.default_rng(0), read_translator(translator)
    image, levels = rng.random((64, 64, 3), np.float32), np.uint8(rng.choice([0, 2, 3], (64, 64)))
    expected = jax.jit(card.model.apply)(nest(variables), image[None], levels[None])[0, ..., 0]
    learned = Learned(translator)
    np.testing.assert_allclose(learned.translate(image, levels), expected, atol=1e-4)
    for size in [(1, 1), (2, 700), (333, 257)]:
        picture = learned.translate(rng.random((*size, 3), np.float32), np.ones(size, np.uint8))
        assert picture.shape == size
        assert 0 <= picture.min() <= picture.max() <= 1


def test_without_a_checkpoint_people_are_warmed_by_heat(root, capsys):
    assert translate(capsys, "vis", "--out=out", "--masks=labels")["translator"] == "heat 1"
    heat, labels = (
        np.stack([read_image(x) for x in sorted(root.glob(f"{y}/*.png"))])
        for y in ("out", "labels")
    )
    assert heat[labels == 2].mean() > heat[labels == 0].mean() + 10


def test_depths_subfolders_and_a_bad_file(root, capsys):
    pixels = cv2.imread("vis/0.jpg")
    (root / "vis" / "deep").mkdir()
    cv2.imwrite("vis/deep/0.tiff", pixels * np.uint16(257))
    (root / "vis" / "1.jpg").write_bytes(b"")
    for _ in range(2):  # the second run must not take the first one's results for inputs
        message = refusal(["translate", "vis", "--out=vis/out", "--translator=gray"], capsys)
        assert "1.jpg is empty" in message
    made = sorted(root.glob("vis/out/**/*.png"))
    assert [x.relative_to(root / "vis/out").as_posix() for x in made] == [
        "0.png",
        "2.png",
        "deep/0.png",
    ]
    np.testing.assert_allclose(*(read_image(made[i]).astype(int) for i in (0, 2)), atol=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["vis", "--out=labels"], "0.png would be overwritten"),
        (["labels/0.png", "--out=labels"], "0.png would be overwritten"),
        (["vis", "--out=vis"], "is an input"),
        (["vis", "ir", "--out=out"], "share the name 0"),
        (["vis", "--out=out", "--reference=labels/none"], "not a folder with images"),
        (["none.jpg", "--out=out"], "no such file"),
        (["vis", "--out=out", "--checkpoint=vis"], "holds no model.safetensors"),
    ],
)
def test_refusals_change_nothing(flags, message, root, capsys):
    before = {path: path.read_bytes() for path in root.rglob("*.*")}
    assert message in refusal(["translate", "--masks=labels", *flags], capsys)
    assert {path: path.read_bytes() for path in root.rglob("*.*")} == before
