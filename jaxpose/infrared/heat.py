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
        height, width = image.shape[:2]
        body = cv2.GaussianBlur(body_mask(image, people), (0, 0), rng.uniform(0.6, 1.5))
        # Thermal sensors are coarse, and temperature does not follow prints or shadows.
        half = (max(width // 2, 1), max(height // 2, 1))
        flat = cv2.resize((image * 255).astype(np.uint8), half, interpolation=cv2.INTER_AREA)
        flat = cv2.bilateralFilter(flat, 7, rng.uniform(20, 70), 3) * np.float32(1 / 255)

        scene = rng.uniform(0.08, 0.45) * _materials(flat, rng) + rng.uniform(0, 0.15) * _drift(
            half, rng
        )
        clothes = rng.uniform(0.12, 0.45) * _materials(flat, rng) + rng.uniform(0, 0.2) * _drift(
            half, rng
        )
        # Now and then the day is so hot that clothes are no warmer than the street.
        warmth = rng.uniform(0.2, 0.55) if rng.random() < 0.85 else rng.uniform(-0.2, 0.2)
        person = warmth + clothes + rng.uniform(0.05, 0.3) * _skin(flat)
        scene, person = (
            cv2.resize(x, (width, height), interpolation=cv2.INTER_CUBIC) for x in (scene, person)
        )
        heat = scene + body * (person - scene)

        heat = cv2.GaussianBlur(heat, (0, 0), rng.uniform(0.4, 1.6))
        halo = rng.uniform(0, 0.6)  # of the camera's sharpening
        heat = cv2.addWeighted(heat, 1 + halo, cv2.GaussianBlur(heat, (15, 15), 4), -halo, 0)
        heat = np.clip(rng.uniform(0.15, 0.4) + rng.uniform(0.6, 1) * heat, 0, 1) ** rng.uniform(
            0.8, 1.6
        )
        noise = rng.uniform(0, 0.015) * rng.standard_normal(heat.shape, np.float32)
        stripes = rng.uniform(0, 0.006) * rng.standard_normal(width, np.float32)
        return np.clip(heat + noise + stripes, 0, 1)


def _materials(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random smooth function of colour, about -0.5 to 0.5: it keeps edges, not brightness."""
    mixed = luma(image) * rng.uniform(2, 6) + image @ rng.normal(0, 1.5, 3).astype(np.float32)
    value = np.sin(mixed + rng.uniform(0, 2 * np.pi))
    return (value - value.mean()) / (4 * value.std() + 0.2)


def _drift(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    cells = rng.integers(2, 12)
    coarse = rng.random((cells, cells), np.float32) - 0.5
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def _skin(image: np.ndarray) -> np.ndarray:
    """Skin of every shade has much the same chroma."""
    _, red, blue = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    return np.exp(-(((red - 0.6) / 0.055) ** 2) - ((blue - 0.425) / 0.07) ** 2)
