"""A randomised model of a thermal camera, which needs no weights.

No one picture is right: each draws its own weather, clothing and optics, in the hope that a real
camera's pictures fall among them.
"""

import cv2
import numpy as np

from jaxpose.formats.images import luma
from jaxpose.formats.record import People
from jaxpose.infrared.bodies import body_mask


class Heat:
    identity = "heat 1"

    def __call__(self, image: np.ndarray, people: People, rng: np.random.Generator) -> np.ndarray:
        # Temperature follows the edges of things, but not their prints and grain.
        flat = cv2.bilateralFilter((image * 255).astype(np.uint8), 5, rng.uniform(15, 60), 2)
        flat = flat * np.float32(1 / 255)
        size = image.shape[:2]

        scene = rng.uniform(0.15, 0.5) * _materials(flat, rng) + rng.uniform(0, 0.1) * _drift(
            size, rng
        )
        clothes = rng.uniform(0.3, 0.7) * _materials(flat, rng) + rng.uniform(0, 0.2) * _drift(
            size, rng
        )
        # Hair glows too. Were only skin warm, every warm head would seem to face the camera.
        bare = rng.uniform(0, 0.15) * _skin(flat) + _heads(size, people.boxes, rng)
        # Now and then the day is so hot that clothes are no warmer than the street.
        warmth = rng.uniform(0.1, 0.4) if rng.random() < 0.85 else rng.uniform(-0.1, 0.1)
        body = cv2.GaussianBlur(body_mask(image, people), (0, 0), rng.uniform(0.6, 1.5))
        heat = scene + body * (warmth + clothes + bare - scene)

        heat = cv2.GaussianBlur(heat, (0, 0), rng.uniform(0.3, 1.1))
        halo = rng.uniform(0, 0.6)  # of the camera's sharpening
        heat = cv2.addWeighted(heat, 1 + halo, cv2.GaussianBlur(heat, (15, 15), 4), -halo, 0)
        heat = np.clip(rng.uniform(0.2, 0.4) + rng.uniform(0.5, 0.9) * heat, 0, 1) ** rng.uniform(
            0.8, 1.6
        )
        noise = rng.uniform(0, 0.01) * rng.standard_normal(size, np.float32)
        stripes = rng.uniform(0, 0.004) * rng.standard_normal(size[1], np.float32)
        return np.clip(heat + noise + stripes, 0, 1)


def _materials(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random smooth function of colour, about -0.5 to 0.5: it keeps edges, not brightness."""
    # The root brings out the shadows, where a thermal camera sees as well as in the light.
    tone = np.sqrt(luma(image)) + image @ rng.normal(0, 0.15, 3).astype(np.float32)
    value = tone * (1 if rng.random() < 0.6 else -1) + rng.uniform(0, 0.2) * np.sin(
        6 * tone + rng.uniform(0, 2 * np.pi)
    )
    return (value - value.mean()) / (4 * value.std() + 0.2)


def _drift(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    cells = rng.integers(2, 16)
    coarse = rng.random((cells, cells), np.float32) - 0.5
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)


def _skin(image: np.ndarray) -> np.ndarray:
    """Skin of every shade has much the same chroma."""
    _, red, blue = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    return np.exp(-(((red - 0.6) / 0.055) ** 2) - ((blue - 0.425) / 0.07) ** 2)


def _heads(size: tuple[int, int], boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Warms the top of each box, which is where a head usually is."""
    warmth = np.zeros(size, np.float32)
    for x, y, width, height in boxes:
        depth = np.maximum(np.arange(size[0]) - y, 0) / max(rng.uniform(0.12, 0.22) * height, 1)
        rows, columns = (
            slice(max(int(y), 0), max(int(y + height), 0)),
            slice(max(int(x), 0), max(int(x + width) + 1, 0)),
        )
        fading = rng.uniform(0, 0.4) * np.exp(-(depth[rows, None] ** 4))
        warmth[rows, columns] = np.maximum(warmth[rows, columns], fading)
    return warmth
