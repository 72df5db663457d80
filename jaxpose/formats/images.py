"""Image files and arrays to pixels [H, W, 1 or 3], at their full depth."""

import io
import struct
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from jaxpose.errors import UserError
from jaxpose.formats.files import opened, read_bytes

MAX_PIXELS = 80_000_000
SUFFIXES = (
    ".avif",
    ".bmp",
    ".jfif",
    ".jp2",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg"),
    *(".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
)
# Percentiles, not the extremes: one hot pixel would flatten the person.
WINDOW_PERCENTILES = (0.5, 99.5)
DARK_MEAN = 8  # of 255. Night streets lie above it, and LLIP and ExLPose far below
_WINDOW_SAMPLES = 16_384
_ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF orientations
_MARK = ("Software", "jaxpose")


def list_images(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """In it and its subfolders, by name, without hidden files."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes)
    return sorted(
        path
        for path in found
        if not path.is_dir() and not any(x.startswith(".") for x in path.relative_to(folder).parts)
    )


def read_image(path: Path) -> np.ndarray:
    return decode_image(read_bytes(path), str(path))


def displayed_size(path: Path) -> tuple[int, int]:
    """Its height and width, from its header alone."""
    with opened(path) as file:
        return _checked_size(file, str(path))


def decode_image(encoded: bytes, name: str) -> np.ndarray:
    """Upright as displayed, in RGB order, without alpha."""
    _checked_size(io.BytesIO(encoded), name)
    pixels = cv2.imdecode(
        np.frombuffer(encoded, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    )
    if pixels is None:
        raise _damaged(name)
    return as_pixels(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels, name)


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(name)


def _too_large(name: str) -> UserError:
    return UserError(
        f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down or cut it into tiles."
    )


def _damaged(name: str) -> UserError:
    return UserError(f"{name} is empty, cut short or not an image. Replace the file.")


def _checked_size(file: BinaryIO, name: str) -> tuple[int, int]:
    try:
        width, height, orientation = _header(file, name)
        check_size(width, height, name)
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except (OSError, LookupError, SyntaxError, TypeError, ValueError, struct.error) as error:
        raise _damaged(name) from error
    return (width, height) if orientation in _ON_ITS_SIDE else (height, width)


def _header(file: BinaryIO, name: str) -> tuple[int, int, Any]:
    """Pillow reads just the header. It would cut 16-bit colour to 8 bits, so OpenCV decodes."""
    if (start := file.read(8))[:4] not in (b"II*\0", b"MM\0*"):
        image = Image.open(file)
        # PNG's own method would decode the whole picture to look further.
        return *image.size, Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    # Pillow refuses to open several kinds of float TIFF, but can still read their tags.
    tags, pages = TiffImagePlugin.ImageFileDirectory_v2(start), []
    while tags.next and len(pages) < 2:
        file.seek(tags.next)
        tags.load(file)
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        pages.append((width, height, tags.get(ExifTags.Base.Orientation)))
    if len(pages) > len(set(pages)):  # a smaller second page is a preview
        raise UserError(f"{name} is a stack of frames. Save each as a file, or all as a video.")
    return pages[0]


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


def encode_png(pixels: np.ndarray) -> bytes:
    """For 8-bit grey or RGB. It is marked as ours, so that no other file is taken for one."""
    (mark := PngImagePlugin.PngInfo()).add_text(*_MARK)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.save(file := io.BytesIO(), "png", pnginfo=mark, compress_level=1)
    return file.getvalue()


def is_our_png(path: Path) -> bool:
    with path.open("rb") as file:
        return "\0".join(_MARK).encode() in file.read(100)


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """float32 in [0, 1]: divided by white where that is known, and else windowed."""
    white = white_of(pixels)
    return np.multiply(pixels, 1 / white, dtype=np.float32) if white else window(pixels)


def to_photograph(pixels: np.ndarray) -> np.ndarray:
    """float32 RGB in [0, 1]."""
    return to_unit_range(pixels).repeat(3 // pixels.shape[2], axis=2)


def to_bytes(picture: np.ndarray) -> np.ndarray:
    """[0, 1] -> 8 bits."""
    return np.round(255 * picture).astype(np.uint8)


def resized_levels(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """[H, W, C] of any depth -> float32 [h, w, C] on the same scale, so that no mean is rounded."""
    return resized(pixels.astype(np.float32), size).reshape(*size, -1)


def resized(picture: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """To a height and a width, without aliasing."""
    shrinks = size[0] * size[1] < picture.shape[0] * picture.shape[1]
    return cv2.resize(
        picture, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


def resized_labels(labels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(labels, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def shrunk_size(size: tuple[int, ...], longest_side: int) -> tuple[int, int]:
    height, width = (max(round(side * min(longest_side / max(size), 1)), 1) for side in size)
    return height, width


def white_of(pixels: np.ndarray) -> float | None:
    """The value of white, where it can be told: 16-bit files often hold fewer bits."""
    if pixels.dtype == np.uint8:
        return 255
    low, high = pixels.min(), pixels.max()
    if low >= 0 and high <= 1 and pixels.dtype.kind == "f":
        return 1
    if low < 0 or pixels.shape[2] == 1:  # one deep channel is a sensor's counts, or degrees
        return None
    if pixels.dtype == np.uint16:
        widened = not (pixels[::8, ::8] % 257).any()  # from 8 bits
        return 65_535 if high >= 2**14 or widened else None
    return 255 if high <= 255 else None


def window_limits(
    region: np.ndarray, percentiles: tuple[float, float] = WINDOW_PERCENTILES
) -> np.ndarray:
    step = int(np.sqrt(region.shape[0] * region.shape[1] / _WINDOW_SAMPLES)) + 1
    ordered = np.sort(region[::step, ::step].astype(np.float32), axis=None)
    low, high = (ordered[round(p / 100 * (len(ordered) - 1))] for p in percentiles)
    return np.array([low, high] if low < high else [region.min(), region.max()], float)


def window(region: np.ndarray, limits: np.ndarray | None = None) -> np.ndarray:
    """float32 from 0 to 1 between the limits. Its own give it full contrast."""
    low, high = np.float32(window_limits(region) if limits is None else limits)
    wide = np.subtract(region, low, dtype=np.float32)
    wide *= np.float32(1 / max(float(high - low), 1e-12))
    return np.clip(wide, 0, 1, out=wide)


def brightness(pixels: np.ndarray) -> float:
    """The mean over pixels and channels, from 0 to 255."""
    white = white_of(pixels)
    return 255 * float(pixels.mean() / white if white else window(pixels).mean())


def is_dark(pixels: np.ndarray) -> bool:
    return brightness(pixels[:: len(pixels) // 64 + 1]) < DARK_MEAN


def luma(pixels: np.ndarray) -> np.ndarray:
    """[H, W, 1 or 3] -> [H, W], by the weights 0.299, 0.587 and 0.114."""
    return pixels[..., 0] if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
