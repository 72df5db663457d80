"""ExLPose: scenes filmed at once in the light and in near darkness, and two sets of night shots."""

import dataclasses
import re
from pathlib import Path, PurePosixPath

from datasets_tfds.builder import PoseBuilder
from jaxpose.errors import UserError
from jaxpose.formats.coco import read_coco
from jaxpose.formats.files import nearby_folders, nearby_json, read_json
from jaxpose.formats.images import list_images
from jaxpose.formats.record import Split
from jaxpose.metrics.lighting import NEAR_DARKNESS
from jaxpose.modalities import VISIBLE

# How each split's file name ends, in either publisher's spelling, and its folder of images.
_FILES = {
    "train": ("train_ll", "dark"),
    "test": ("test_ll-a(ll)?", "dark"),
    "normal": ("test_ll-n(ormal)?", "dark"),
    "hard": ("test_ll-h(ard)?", "dark"),
    "extreme": ("test_ll-e(xtreme)?", "dark"),
    "a7m3": ("test_a7m3", "a7m3"),
    "ricoh3": ("test_ricoh3", "ricoh3"),
    "train_lit": ("train_wl", "bright"),
    "test_lit": ("test_wl", "bright"),
}


class Exlpose(PoseBuilder):
    SPLITS = tuple(_FILES)
    MODALITIES = (VISIBLE,)
    LIGHTING = NEAR_DARKNESS
    OWN_JOINTS = ("head", "neck")
    DESCRIPTION = (
        "ExLPose's folder holds files such as ExLPose_test_LL-A.json, and the image folders dark/, "
        "bright/, A7M3/ and RICOH3/. Each may be up to two folders down."
    )
    CITATION = """@inproceedings{lee2023exlpose,
  title={Human Pose Estimation in Extremely Low-Light Conditions},
  author={Lee, Sohyun and Rim, Jaesung and Jeong, Boseung and Kim, Geonu and Woo, Byungju and
    Lee, Haechan and Cho, Sunghyun and Kwak, Suha},
  booktitle={CVPR}, year={2023}}"""

    @classmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        folders = [x for x in nearby_folders(root) if x.name.lower() == _FILES[split][1]]
        return [cls._labels(root, split) or root / f"a {split} file", [*folders, root][0]]

    @classmethod
    def read(cls, root: Path | None, split: str) -> Split:
        assert root is not None
        labels, images = cls.sources(root, split)
        if not labels.exists():
            raise UserError(f"{labels} is missing. {cls.DESCRIPTION}")
        skeleton, frames = read_coco(labels, images)
        light = _FILES[split][1]
        present = {_shot(path.name, ""): path for path in list_images(images)}
        records = []
        for frame in frames:
            name = PurePosixPath(frame.file_name).name
            shot = _shot(name, light)
            path = present.get(shot, images / f"{shot}{Path(name).suffix}")
            records.append({VISIBLE: dataclasses.replace(frame, file_name=path.name, path=path)})
        return Split(skeleton=skeleton, records=records)

    @classmethod
    def split_named(cls, name: str) -> str:
        """Also by the published names, such as LL-H and WL."""
        spelt = {name.lower(), f"test_{name.lower()}", f"test_ll-{name.lower()}"}
        found = [s for s, (end, _) in _FILES.items() if any(re.fullmatch(end, x) for x in spelt)]
        return super().split_named(name if name in _FILES or not found else found[0])

    @classmethod
    def default_split(cls, root: Path | None) -> str:
        return [*cls.test_splits(root), "test"][0]

    @classmethod
    def test_splits(cls, root: Path | None) -> list[str]:
        return [x for x in _FILES if "train" not in x and root and cls._labels(root, x)]

    @classmethod
    def _labels(cls, root: Path, split: str) -> Path | None:
        files = nearby_json(root)
        named = {path: s for path in files if (s := _split_by_name(path))}
        found = [path for path, name in named.items() if name == split]
        if not found and split in ("train", "test", "a7m3", "ricoh3"):
            found = [x for x in files if x not in named and _split_by_content(x) == split]
        if len({path.read_bytes() for path in found}) > 1:
            raise UserError(
                f"{found[0]} and {found[1]} could both be the {split} labels. Keep one."
            )
        return found[0] if found else None


def _shot(name: str, light: str) -> str:
    """Some low-light files name the bright twin, whose name also ends in another gain."""
    stem = PurePosixPath(name).stem.partition("__gain")[0]
    return re.sub("_(bright|dark)_", f"_{light}_", stem) if light in ("bright", "dark") else stem


def _split_by_name(path: Path) -> str | None:
    stem = path.stem.lower()
    return next((s for s, (end, _) in _FILES.items() if re.search(f"{end}$", stem)), None)


def _split_by_content(path: Path) -> str | None:
    document = read_json(path)
    images = document.get("images") if isinstance(document, dict) else None
    if not isinstance(images, list) or not images:
        return None
    first = str(images[0]).lower()
    paired = "train" if "train" in path.stem.lower() else "test"
    return next((camera for camera in ("a7m3", "ricoh3") if camera in first), paired)
