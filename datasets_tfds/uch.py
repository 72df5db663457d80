"""UCH-ThermalPose: real thermal images alone, labelled in COCO's format."""

import re
from pathlib import Path

from datasets_tfds.builder import PoseBuilder
from jaxpose.errors import UserError
from jaxpose.formats.coco import read_coco
from jaxpose.formats.files import nearby_folders, nearby_json
from jaxpose.formats.record import Split
from jaxpose.modalities import INFRARED

_WORDS = {"train": r"train(ing)?", "validation": r"val(id|idation)?", "test": r"test(ing)?"}


class Uch(PoseBuilder):
    """Its makers document no layout, so each split's files are found by name."""

    SPLITS = tuple(_WORDS)
    MODALITIES = (INFRARED,)
    DESCRIPTION = (
        "UCH's folder holds a COCO keypoints file for each split, with train, val or test in its "
        "path, and a folder with that file's images. Both may be up to two folders down."
    )
    CITATION = """@article{smith2023thermal,
  title={Human Pose Estimation using Thermal Images},
  author={Smith, Javier and Loncomilla, Patricio and Ruiz-del-Solar, Javier},
  journal={IEEE Access}, year={2023}}"""

    @classmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        if not (labels := cls._labels(root, split)):
            return [root / f"a {split} file"]
        names = [frame.file_name for frame in read_coco(labels, root)[1]]
        folders = [x for x in nearby_folders(root) if all((x / name).is_file() for name in names)]
        # Splits may number their images alike.
        unnamed = [x for x in folders if not any(_is_of(s, x.relative_to(root)) for s in _WORDS)]
        folders = [x for x in folders if _is_of(split, x.relative_to(root))] or unnamed
        if len(folders) > 1:
            raise UserError(f"{labels}'s images are in both {folders[0]} and {folders[1]}.")
        return [
            labels,
            folders[0] if folders else root / f"a folder with all of {labels.name}'s images",
        ]

    @classmethod
    def read(cls, root: Path | None, split: str) -> Split:
        assert root is not None
        labels, *images = cls.sources(root, split)
        if not images:
            raise UserError(f"{labels} is missing. {cls.DESCRIPTION}")
        skeleton, frames = read_coco(labels, images[0])
        return Split(skeleton=skeleton, records=[{INFRARED: frame} for frame in frames])

    @classmethod
    def default_split(cls, root: Path | None) -> str:
        only_test = root and cls._labels(root, "test") and not cls._labels(root, "validation")
        return "test" if only_test else "validation"

    @classmethod
    def _labels(cls, root: Path, split: str) -> Path | None:
        found = [path for path in nearby_json(root) if _is_of(split, path.relative_to(root))]
        if len(found) > 1:
            raise UserError(
                f"{found[0]} and {found[1]} could both be the {split} labels. "
                "Give the folder of just one as the root, or move the other away."
            )
        return found[0] if found else None


def _is_of(split: str, path: Path) -> bool:
    return any(re.fullmatch(_WORDS[split], x) for x in re.findall("[a-z]+", str(path).lower()))
