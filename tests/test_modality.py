import cv2
import numpy as np
import pytest

from jaxpose.data.figures import render_figure
from jaxpose.formats.cameras import guess_camera
from jaxpose.formats.images import decode_image, encode_jpeg, list_images, read_image
from jaxpose.formats.palettes import PALETTES, as_seen

THERMAL = cv2.resize(render_figure(1)["infrared"].pixels(), (512, 640))
_KNOTS = [0, 30, 80, 130, 190, 230, 255]
_IRON = (
    [0, 30, 160, 225, 252, 255, 255],
    [0, 0, 0, 60, 160, 225, 255],
    [10, 125, 155, 60, 0, 50, 240],
)


@pytest.mark.parametrize("name", [*PALETTES, "iron"])
def test_false_colour_in_a_jpeg_is_turned_back_into_heat(name):
    if name == "iron":
        coloured = np.uint8(np.dstack([np.interp(THERMAL, _KNOTS, x) for x in _IRON]))
    else:
        coloured = cv2.applyColorMap(THERMAL, getattr(cv2, f"COLORMAP_{name.upper()}"))[..., ::-1]
    coloured = np.ascontiguousarray(coloured)
    coloured[-20:, :90] = (0, 200, 0)  # a maker's logo
    pixels = decode_image(encode_jpeg(coloured), name)
    assert guess_camera(pixels) == "infrared"
    heat = as_seen(pixels, "infrared")
    assert np.corrcoef(heat[:-24].ravel(), THERMAL[:-24].ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    ("camera", "folders"),
    [
        ("infrared", ["rai-mm/images/ir", "llvip/infrared"]),
        ("visible", ["rai-mm/images/vis", "llvip/visible", "lol"]),
    ],
)
def test_real_pictures_in_three_channels(real_data, camera, folders):
    pictures = (read_image(path) for x in folders for path in list_images(real_data / x))
    right = [guess_camera(x.repeat(3 // x.shape[2], 2)) == camera for x in pictures]
    assert len(right) > 90 and np.mean(right) >= 0.98


def test_a_crisp_grey_picture_under_a_bright_sky_is_a_photograph():
    picture = np.uint8(120 * (np.indices((240, 320)).sum(0) % 16 < 8))[..., None]
    picture[:130] = 250
    assert guess_camera(picture) == guess_camera(picture * np.uint16(50)) == "visible"
