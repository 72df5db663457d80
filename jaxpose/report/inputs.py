"""The files that a prediction reads, and those that it writes for them."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxpose.errors import UserError
from jaxpose.formats.images import SUFFIXES, VIDEO_SUFFIXES, is_our_png, list_images
from jaxpose.formats.instances import Picture

_ENDING = "_pose"


class Input(NamedTuple):
    path: Path
    name: str  # within the folder that holds all the inputs
    overlay: Path

    @property
    def is_video(self) -> bool:
        return _is_video(self.path)

    @property
    def picture(self) -> Picture:
        return Picture(self.name if self.is_video else self.name.removesuffix(self.path.suffix))


def list_inputs(paths: Sequence[Path], out: Path) -> list[Input]:
    """Earlier overlays in a folder are passed over."""
    files: list[Path] = []
    for path in (given := [Path(os.path.abspath(path)) for path in paths]):  # noqa: PTH100
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        found = list_images(path, SUFFIXES + VIDEO_SUFFIXES) if path.is_dir() else [path]
        if not (found := [x for x in found if x == path or not is_overlay(x)]):
            raise UserError(f"{path} holds no images or videos.")
        files += found
    base = os.path.commonpath([path if path.is_dir() else path.parent for path in given])
    names = {path: path.relative_to(base).as_posix() for path in files}
    stems = {path: name.removesuffix(path.suffix) for path, name in names.items()}
    uses = collections.Counter(stem.casefold() for stem in stems.values())
    inputs = []
    for path, name in names.items():
        stem = stems[path] if uses[stems[path].casefold()] == 1 else name
        suffix = ".mp4" if _is_video(path) else ".png"
        inputs.append(Input(path, name, out / f"{stem}{_ENDING}{suffix}"))
    return inputs


def is_overlay(path: Path) -> bool:
    if not path.stem.endswith(_ENDING) or not path.is_file():
        return False
    if not _is_video(path):
        return is_our_png(path)
    from jaxpose.formats.video import is_our_video  # still images need not wait for PyAV

    return is_our_video(path)


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES
