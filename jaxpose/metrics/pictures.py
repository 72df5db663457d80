"""How close a translated picture is to a real one. Both are [H, W], in [0, 1]."""

import cv2
import numpy as np

WINDOW, SIGMA = 11, 1.5
BEST_PSNR = 100.0  # of equal pictures, as JSON has no infinity


def psnr(picture: np.ndarray, reference: np.ndarray) -> float:
    return float(_decibels(np.mean((picture - reference) ** 2, dtype=np.float64)))


def ssim(picture: np.ndarray, reference: np.ndarray) -> float:
    """Wang et al., 2004, over the windows that lie within the picture."""

    def local(values: np.ndarray) -> np.ndarray:
        inner = slice(WINDOW // 2, -(WINDOW // 2))
        return cv2.GaussianBlur(values, (WINDOW, WINDOW), SIGMA)[inner, inner]

    a, b = picture.astype(np.float64), reference.astype(np.float64)
    mean_a, mean_b = local(a), local(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (local(a * b) - product) + 0.03**2) / (
        local(a * a + b * b) - squares + 0.03**2
    )
    return float((brightness * structure).mean())


def quality(picture: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    return {"SSIM": 100 * ssim(picture, reference), "PSNR": psnr(picture, reference)}


def best_flat_level(means: np.ndarray, variances: np.ndarray) -> int:
    """The grey, of 255, with the best mean PSNR against references of these statistics."""
    errors = (np.arange(256)[:, None] / 255 - means) ** 2 + variances
    return int(_decibels(errors).mean(1).argmax())


def _decibels(squared_error: np.ndarray | np.floating) -> np.ndarray:
    return -10 * np.log10(np.maximum(squared_error, 10 ** (-BEST_PSNR / 10)))
