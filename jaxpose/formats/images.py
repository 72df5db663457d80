"""Image files and arrays to pixels [H, W, 1 or 3], at their full depth."""

import io
import struct
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from jaxpose.errors import UserError
from jaxpose.formats.files import read_bytes

MAX_PIXELS = 80_000_000


def read_image(path: Path) -> np.ndarray:
    return decode_image(read_bytes(path), str(path))


def decode_image(encoded: bytes, name: str) -> np.ndarray:
    """Upright as displayed, in RGB order, without alpha."""
    too_large = f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down or cut it into tiles."
    damaged = f"{name} is empty, cut short or not an image. Replace the file."
    try:
        width, height = _stated_size(encoded)
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, KeyError, ValueError, struct.error) as error:
        raise UserError(damaged) from error
    if width * height > MAX_PIXELS:
        raise UserError(too_large)
    pixels = cv2.imdecode(
        np.frombuffer(encoded, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    )
    if pixels is None:
        raise UserError(damaged)
    return as_pixels(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels, name)


def _stated_size(encoded: bytes) -> tuple[int, int]:
    """Pillow reads just the header. It would cut 16-bit colour to 8 bits, so OpenCV decodes."""
    file = io.BytesIO(encoded)
    if encoded[:4] not in (b"II*\0", b"MM\0*"):
        return Image.open(file).size
    # Pillow refuses to open several kinds of float TIFF, but can still read their tags.
    tags = TiffImagePlugin.ImageFileDirectory_v2(encoded[:8])
    file.seek(tags.next or 0)
    tags.load(file)
    return tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]


def as_pixels(array: np.ndarray, name: str) -> np.ndarray:
    """Accepts [H, W], or [H, W, C] that is grey or RGB, with or without alpha."""
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size or pixels.dtype.kind not in "uif":
        raise UserError(
            f"{name} is {array.dtype} of shape {array.shape}. "
            "Give numbers of shape [H, W], or [H, W, C] with 1, 3 (RGB) or 4 (RGBA) channels."
        )
    pixels = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise UserError(f"{name} holds NaN or infinite pixels. Fill them in first.")
    return pixels


def encode_jpeg(pixels: np.ndarray, quality: int = 92) -> bytes:
    """For 8-bit grey or RGB."""
    if pixels.shape[2:] == (3,):
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """float32 in [0, 1]. Only 8 bits have a known white, so other depths span their own range."""
    if pixels.dtype == np.uint8:
        return pixels * np.float32(1 / 255)
    wide = pixels.astype(np.float32)
    return (wide - wide.min()) / max(np.ptp(wide), np.float32(1e-12))


def luma(pixels: np.ndarray) -> np.ndarray:
    """[H, W, 1 or 3] -> [H, W], by the weights 0.299, 0.587 and 0.114."""
    return pixels[..., 0] if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
