import io

import cv2
import numpy as np
import pytest
from PIL import Image

from jaxpose.data.figures import render_figure
from jaxpose.data.preprocessing import Preprocessing
from jaxpose.errors import UserError
from jaxpose.formats import images
from jaxpose.formats.images import as_pixels, decode_image

FIGURE = render_figure(1)
THERMAL, COLOUR = FIGURE["infrared"].pixels(), FIGURE["visible"].pixels()
PREPROCESSING = Preprocessing(input_size=(64, 48))


def crop(pixels, modality="infrared", box=(20, 20, 80, 110)):
    return PREPROCESSING.crop(pixels, PREPROCESSING.transform(np.array(box)), modality)


def saved(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("extension", "counts"),
    [
        (".png", THERMAL.astype(np.uint16) + 7900),
        (".tiff", np.float32(THERMAL / 10 + 15)),
        (".tiff", np.float64(THERMAL / 10 + 15)),
        (".tiff", np.float32(THERMAL / 10 + 15).repeat(3, axis=2)),
    ],
)
def test_deep_frames_give_the_same_crop_despite_a_hot_pixel(extension, counts):
    counts = counts.copy()
    counts[22, 22] = 60_000
    pixels = decode_image(cv2.imencode(extension, counts)[1].tobytes(), "frame")
    np.testing.assert_array_equal(pixels, counts)
    assert np.quantile(np.abs(crop(pixels) - crop(THERMAL)), 0.99) < 0.01


@pytest.mark.parametrize(("mode", "format"), [("RGBA", "PNG"), ("RGB", "BMP"), ("CMYK", "TIFF")])
def test_colour_modes(mode, format):
    encoded = saved(Image.fromarray(COLOUR).convert(mode), format)
    np.testing.assert_array_equal(decode_image(encoded, "picture"), COLOUR)


def test_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    encoded = saved(Image.fromarray(np.rot90(COLOUR)), "JPEG", exif=exif, quality=98)
    assert np.abs(decode_image(encoded, "picture") - COLOUR.astype(int)).mean() < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_cut_file_is_named(format, share):
    encoded = saved(Image.fromarray(COLOUR), format)
    with pytest.raises(UserError, match="picture is empty, cut short"):
        decode_image(encoded[: int(share * len(encoded))], "picture")


def test_too_many_pixels(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(UserError, match="more than 1,000 pixels"):
        decode_image(FIGURE["visible"].image, "picture")


@pytest.mark.parametrize("array", [np.full((4, 4), np.nan), np.zeros((3, 50, 50)), np.zeros(5)])
def test_bad_arrays_are_refused(array):
    with pytest.raises(UserError, match="The image"):
        as_pixels(array, "The image")


@pytest.mark.parametrize(
    "box", [(20, 20, 0, 0), (20, 20, 50, 0), (900, 900, 9, 9), (-900, 5, 9, 9)]
)
@pytest.mark.parametrize("pixels", [THERMAL, 0 * THERMAL, np.full((90, 90, 3), 7.5)])
def test_odd_boxes_and_blank_frames_give_usable_crops(box, pixels):
    found = crop(pixels, box=box)
    assert found.shape[:2] == (64, 48)
    assert 0 <= found.min() <= found.max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("dtype", "white"), [(float, 1), (np.float32, 255), (int, 255), (np.uint16, 65_535)]
)
def test_a_dim_photograph_is_the_same_at_any_depth(dtype, white):
    dim = COLOUR // 2
    deep = (dim * (white / 255)).astype(dtype)
    np.testing.assert_allclose(crop(deep, "visible"), crop(dim, "visible"), atol=1e-6)


def test_twelve_bits_in_sixteen_are_not_taken_for_darkness():
    assert crop(COLOUR * np.uint16(16), "visible").max() > 0.9
