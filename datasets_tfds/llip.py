"""LLIP: sequences filmed in near darkness, with joints from motion capture."""

from pathlib import Path

from datasets_tfds.builder import PoseBuilder
from jaxpose.errors import UserError
from jaxpose.formats.llip import read_llip
from jaxpose.formats.record import Frame, Split
from jaxpose.metrics.lighting import NEAR_DARKNESS
from jaxpose.modalities import VISIBLE

_NAMES = {"train": "train", "validation": "val", "test": "test"}


class Llip(PoseBuilder):
    """Its makers document no layout, so this one is jaxpose's."""

    SPLITS = tuple(_NAMES)
    MODALITIES = (VISIBLE,)
    LIGHTING = NEAR_DARKNESS
    TAGGED = True
    DESCRIPTION = (
        "LLIP's folder holds annotations/train.json with the images in images/train/SEQUENCE/, "
        "and likewise for test."
    )
    CITATION = "The Low-Light Images and Poses data set, from MHFCL: https://llip2024.github.io"

    @classmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        images = root / "images" / _NAMES[split]
        if split == "validation" and not images.is_dir():
            images = root / "images" / "train"  # of which it holds some sequences out
        return [root / "annotations" / f"{_NAMES[split]}.json", images]

    @classmethod
    def read(cls, root: Path | None, split: str) -> Split:
        assert root is not None
        labels, images = cls.sources(root, split)
        skeleton, frames = read_llip(labels, images)
        training = cls.sources(root, "train")
        held_out = split == "validation" and images == training[1] and training[0].exists()
        if held_out and (shared := _sequences(frames) & _sequences(read_llip(*training)[1])):
            raise UserError(
                f"{labels} and {training[0].name} share the sequence {min(shared)}. Its frames "
                "are nearly alike, so keep each sequence in one split."
            )
        return Split(skeleton=skeleton, records=[{VISIBLE: frame} for frame in frames])

    @classmethod
    def default_split(cls, root: Path | None) -> str:
        return "validation" if root and cls.sources(root, "validation")[0].exists() else "test"


def _sequences(frames: list[Frame]) -> set[str]:
    return {str(frame.tags["sequence"]) for frame in frames if frame.tags}
