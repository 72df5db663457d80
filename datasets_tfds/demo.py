"""Rendered figures, for a run that needs no data and no download."""

from pathlib import Path

from datasets_tfds.builder import PoseBuilder
from jaxpose.data.figures import render_figure
from jaxpose.errors import UserError
from jaxpose.formats.record import Split
from jaxpose.keypoints.skeleton import COCO

_NUMBERS = {"validation": range(1, 101), "train": range(101, 1101)}


class Demo(PoseBuilder):
    SPLITS = tuple(_NUMBERS)
    NEEDS_ROOT = False
    DESCRIPTION = "Rendered figures in both modalities."

    @classmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        raise UserError(
            "The demo's figures are rendered, not read from a folder: leave out the root."
        )

    @classmethod
    def read(cls, root: Path | None, split: str) -> Split:
        return Split(skeleton=COCO, records=[render_figure(number) for number in _NUMBERS[split]])
