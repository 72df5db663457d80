"""The one path from pixels and a box to a model's input, for training, scoring and prediction."""

from dataclasses import dataclass

import cv2
import numpy as np

from jaxpose.formats.images import white_of, window
from jaxpose.keypoints import geometry
from jaxpose.modalities import INFRARED


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    input_size: tuple[int, int]  # height, width
    padding: float = 1.25
    stretch: float = 1.0
    windowed: tuple[str, ...] = (INFRARED,)  # their crops are stretched to full contrast
    antialias: bool = False
    unbiased: bool = True  # UDP's geometry
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def transform(self, box: np.ndarray, degrees: float = 0, mirror: bool = False) -> np.ndarray:
        return geometry.crop_transform(
            box, self.input_size, self.padding, self.stretch, degrees, mirror, self.unbiased
        )

    def crop(self, pixels: np.ndarray, transform: np.ndarray, modality: str) -> np.ndarray:
        """[H, W, 1 or 3] of any depth -> float32 [h, w, 1 or 3] in [0, 1], black past the image."""
        height, width = self.input_size
        inverse = geometry.invert(transform)
        corners = geometry.apply(
            inverse, np.array([[0, 0], [width, 0], [0, height], [width, height]])
        )
        left, top = np.maximum(np.floor(corners.min(0)) - 2, 0).astype(int)
        right, bottom = np.maximum(np.ceil(corners.max(0)) + 3, 0).astype(int)
        region = pixels[top:bottom, left:right]
        if not region.size:
            return np.zeros((height, width, pixels.shape[2]), np.float32)
        white = None if modality in self.windowed else white_of(pixels)
        region = np.multiply(region, 1 / white, dtype=np.float32) if white else window(region)
        inverse[:, 2] -= left, top
        while (
            self.antialias and abs(np.linalg.det(inverse[:, :2])) >= 4 and min(region.shape[:2]) > 4
        ):
            region, inverse = cv2.pyrDown(region), inverse / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(region, inverse, (width, height), flags=flags).reshape(
            height, width, -1
        )

    def normalize[Array: np.ndarray](self, crops: Array) -> Array:
        """[..., 1 or 3] in [0, 1] -> [..., 3]. It takes JAX's arrays too, to run on the device."""
        return (crops - np.float32(self.mean)) / np.float32(self.std)
