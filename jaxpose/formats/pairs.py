"""Aligned visible and infrared pictures, in RoadScene's, MSRS's or LLVIP's layout."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.images import list_images, luma, read_image, to_photograph, to_unit_range

# The visible folder and the infrared one. Test splits are never read: MSRS's overlaps RAI-MM.
LAYOUTS = {
    "RoadScene": ("crop_LR_visible", "cropinfrared"),
    "MSRS": ("train/vi", "train/ir"),
    "LLVIP": ("visible/train", "infrared/train"),
    "your own": ("visible", "infrared"),
}
MSRS_LABELS = "train/Segmentation_labels"

_MOST_COLOUR = 0.05  # the mean spread of a pixel's channels that JPEG might leave in a grey picture


class Pair(NamedTuple):
    name: str  # the path within its folder, without the suffix
    visible: Path
    infrared: Path

    def pictures(self) -> tuple[np.ndarray, np.ndarray]:
        """[H, W, 3] and [H, W], in [0, 1]."""
        photograph, heat = to_photograph(read_image(self.visible)), read_heat(self.infrared)
        if photograph.shape[:2] != heat.shape:
            raise UserError(
                f"{self.visible} is {photograph.shape[:2]} (height, width), and {self.infrared} "
                f"is {heat.shape}. A pair must be aligned pixel for pixel."
            )
        return photograph, heat


def read_heat(path: Path) -> np.ndarray:
    picture = to_unit_range(read_image(path))
    if np.ptp(picture[::8, ::8], axis=2).mean() > _MOST_COLOUR:
        raise UserError(
            f"{path} is in colour, so its brightness is not its heat. Give infrared pictures in "
            "grey, with white for hot."
        )
    return luma(picture)


def read_pairs(root: Path) -> list[Pair]:
    """Lists them, and reads no image."""
    for folders in LAYOUTS.values():
        visible, infrared = (root / folder for folder in folders)
        if visible.is_dir() and infrared.is_dir():
            photographs = by_name(names_in(visible))
            if stray := folded_names(infrared).keys() - map(str.casefold, photographs):
                raise UserError(f"{infrared / min(stray)} has no visible image in {visible}.")
            found = matches(photographs, infrared)
            return [Pair(name, photographs[name], path) for name, path in found.items()]
    known = "; ".join(f"{a}/ and {b}/ ({name})" for name, (a, b) in LAYOUTS.items())
    raise UserError(f"{root} is no folder of image pairs. It should hold one of: {known}.")


def matches(names: Iterable[str], folder: Path) -> dict[str, Path]:
    """The image in `folder` of each name, whatever its suffix and letter case."""
    found = folded_names(folder)
    try:
        return {name: found[name.casefold()] for name in names}
    except KeyError as error:
        raise UserError(
            f"{folder} has no image named {error}. Pairs are matched by name."
        ) from error


def folded_names(folder: Path) -> dict[str, Path]:
    """Its images, by their names in one letter case."""
    return {name.casefold(): path for name, path in by_name(names_in(folder)).items()}


def names_in(folder: Path) -> list[tuple[str, Path]]:
    if not (paths := list_images(folder)):
        raise UserError(f"{folder} is not a folder with images in it.")
    return [(path.relative_to(folder).with_suffix("").as_posix(), path) for path in paths]


def by_name(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    found: dict[str, tuple[str, Path]] = {}
    for name, path in named:
        if (other := found.setdefault(name.casefold(), (name, path))[1]) != path:
            raise UserError(f"{other} and {path} share the name {name}. Rename one of them.")
    return dict(found.values())
