"""Video files, read and written a frame at a time."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.files import atomic_file
from jaxpose.formats.images import as_pixels, check_size

_MARK = "jaxpose overlay"
_TICK = Fraction(1, 90_000)
_OWN_FILE_ONLY = {"protocol_whitelist": "none"}  # a playlist may pose as a video


class Moment(NamedTuple):
    pixels: np.ndarray  # [H, W, 1 or 3], upright and at full depth
    time: float  # in seconds from the start


def count_frames(path: Path) -> int:
    """As the file states it, or else an estimate."""
    with _opened(path) as stream:
        seconds = (stream.container.duration or 0) / av.time_base
        return stream.frames or round(seconds * (stream.average_rate or 0))


def read_video(path: Path) -> Iterator[Moment]:
    with _opened(path) as stream:
        rate, start = stream.guessed_rate or 25, (stream.start_time or 0) * stream.time_base
        size, end = None, 0.0
        for index, frame in enumerate(stream.container.decode(stream)):
            check_size(frame.width, frame.height, str(path))
            size = size or (frame.width, frame.height)
            pixels = frame.reformat(*size, _pixel_format(frame.format)).to_ndarray()
            if pixels.ndim == 3 and pixels.dtype == np.uint16:
                pixels = pixels * np.float32(1 / 65_535)  # its white is known, unlike a still's
            # A bare stream has no clock, only a rate.
            time = index / rate if frame.pts is None else frame.pts * frame.time_base - start
            end = time + (frame.duration * frame.time_base if frame.duration else 1 / rate)
            upright = np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
            yield Moment(as_pixels(upright, f"{path}, frame {index},"), float(time))
        stated = _stated_seconds(stream) - (0 if stream.duration else start)
        if size is None or end < stated - max(0.5, 3 / rate):
            raise UserError(
                f"{path} is cut short: it ends after {float(end):.1f} of its {float(stated):.1f} "
                "seconds. Copy it again."
            )


@contextmanager
def video_writer(path: Path) -> Generator[Callable[[np.ndarray, float], None]]:
    """Yields `write(rgb, time)`, for 8-bit frames. The MP4 file appears once it is whole."""
    container: Any = None
    stream: Any = None
    last = -1

    def write(rgb: np.ndarray, time: float) -> None:
        nonlocal container, stream, last
        # H.264 needs even sides.
        rgb = np.pad(rgb, [(0, len(rgb) % 2), (0, rgb.shape[1] % 2), (0, 0)], "edge")
        if stream is None:
            file = stack.enter_context(atomic_file(path))
            container = stack.enter_context(av.open(file, "w", "mp4"))
            container.metadata["comment"] = _MARK
            stream = container.add_stream("libx264", options={"preset": "ultrafast", "crf": "25"})
            stream.cctx.height, stream.cctx.width = rgb.shape[:2]
            stream.time_base = stream.cctx.time_base = _TICK
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts = last = max(round(time / _TICK), last + 1)
        frame.time_base = _TICK
        container.mux(stream.encode(frame))

    with ExitStack() as stack:
        yield write
        if stream is not None:
            container.mux(stream.encode())


def is_our_video(path: Path) -> bool:
    try:
        with _opened(path) as stream:
            return stream.container.metadata.get("comment") == _MARK
    except UserError:
        return False


@contextmanager
def _opened(path: Path) -> Generator[Any]:
    try:
        with path.open("rb") as file, av.open(file, "r", options=_OWN_FILE_ONLY) as container:
            if (stream := container.streams.best("video")) is None:
                raise UserError(f"{path} has no video in it.")
            yield stream
    except (av.FFmpegError, OSError) as error:
        raise UserError(
            f"{path} is empty, cut short or not a video ({error.strerror}). Replace the file."
        ) from error


def _stated_seconds(stream: Any) -> float:
    if stream.duration:
        return stream.duration * stream.time_base
    # Matroska states it in a tag. The container's own may be that of a longer sound track.
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return (stream.container.duration or 0) / av.time_base * (len(stream.container.streams) == 1)


def _pixel_format(stored: Any) -> str:
    if stored.name.startswith("gray"):
        return stored.name if stored.name in ("gray", "grayf32le") else "gray16le"
    return "rgb48le" if stored.components[0].bits > 8 else "rgb24"
