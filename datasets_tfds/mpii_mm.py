"""MPII-MM: MPII's people, with an infrared-style view made of each photograph."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from datasets_tfds.translated import TranslatedBuilder
from jaxpose.errors import UserError
from jaxpose.formats import mpii
from jaxpose.formats.files import read_json, stamp
from jaxpose.formats.record import Frame, Split
from jaxpose.keypoints.skeleton import MPII
from jaxpose.modalities import MODALITIES

_FEW = 0.02
_LABEL_FOLDERS = (".", "annotations", "annot")  # loose, MMPose's and HRNet's


class MpiiMm(TranslatedBuilder):
    """Publishers name the files differently, so they are told apart by what they hold."""

    SPLITS = ("train", "validation")
    HEAD_SIZES = True
    DESCRIPTION = (
        "MPII-MM is built from images/, JSON lists of people, and the validation split's .mat "
        "file with the head boxes. Those go in annotations/, annot/ or the root itself."
    )
    CITATION = """@inproceedings{andriluka2014mpii,
  title={2D Human Pose Estimation: New Benchmark and State of the Art Analysis},
  author={Andriluka, Mykhaylo and Pishchulin, Leonid and Gehler, Peter and Schiele, Bernt},
  booktitle={CVPR}, year={2014}}"""

    @classmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        path, _ = cls._labels(root).get(split, (root / "annotations" / f"a {split} list", []))
        return [path, cls._truth_file(root), root / "images"]

    @classmethod
    def read(cls, root: Path | None, split: str) -> Split:
        assert root is not None
        if split not in (labels := cls._labels(root)):
            raise UserError(f"{root} has no list of {split} people. {cls.DESCRIPTION}")
        return _paired(labels[split][1])

    @classmethod
    def matlab_truth(cls, root: Path | None, split: str) -> Split:
        """A record for each person."""
        if not root or split != "validation":
            return super().matlab_truth(root, split)
        people = mpii.read_truth(cls._truth_file(root))
        return _paired(
            [Frame(image_id=i, file_name=f"person {i}", people=x) for i, x in enumerate(people)]
        )

    @classmethod
    def _truth_file(cls, root: Path) -> Path:
        if not (found := [path for path in _files(root, ".mat") if mpii.holds_truth(path)]):
            raise UserError(f"{root} has no .mat file with `{mpii.TRUTH[0]}`. {cls.DESCRIPTION}")
        if len({path.read_bytes() for path in found}) > 1:
            raise UserError(f"{found[0]} and {found[1]} hold different truths. Keep one.")
        return found[0]

    @classmethod
    def _labels(cls, root: Path) -> dict[str, tuple[Path, list[Frame]]]:
        files = _files(root, ".json") + _files(root, ".mat")
        return cls._parsed(root, tuple(map(stamp, files)))

    @classmethod
    @functools.lru_cache(1)  # each split asks several times
    def _parsed(cls, root: Path, _stamps: tuple[Any, ...]) -> dict[str, tuple[Path, list[Frame]]]:
        """The validation list is the one whose people are all in the truth; training's has none."""
        heads = {
            _identity(person.keypoints[0]): person.head_sizes
            for person in mpii.read_truth(cls._truth_file(root))
        }
        lists: dict[str, tuple[Path, list[Frame]]] = {}
        for path in _files(root, ".json"):
            if not _lists_joints(entries := read_json(path)):
                continue
            frames = mpii.read_people(path, entries, root / "images")
            people = (x for frame in frames for x in frame.people.keypoints[frame.people.posed])
            # By a wide majority, as two people who show few joints can have the same labels.
            known = np.mean([_identity(person) in heads for person in people] or 0)
            if _FEW < known < 1 - _FEW:
                continue  # both splits in one
            split = "validation" if known > _FEW else "train"
            if split in lists:
                raise UserError(f"{lists[split][0]} and {path} are both {split} lists. Keep one.")
            lists[split] = path, [_with_heads(frame, heads) for frame in frames]
        return lists


def _files(root: Path, suffix: str) -> list[Path]:
    # Without the hidden twins that macOS leaves in archives.
    return sorted(x for folder in _LABEL_FOLDERS for x in (root / folder).glob(f"[!.]*{suffix}"))


def _lists_joints(document: Any) -> bool:
    return isinstance(document, list) and any(
        "joints" in x for x in document if isinstance(x, dict)
    )


def _identity(keypoints: np.ndarray) -> bytes:
    # The head's joints are stored with decimals, which each publisher rounds differently.
    whole_numbers = ~np.isin(MPII.names, ("upper_neck", "head_top"))
    return np.round(keypoints[whole_numbers]).astype(int).tobytes()


def _with_heads(frame: Frame, heads: dict[bytes, Any]) -> Frame:
    sizes = [heads.get(_identity(person), [0])[0] for person in frame.people.keypoints]
    people = dataclasses.replace(frame.people, head_sizes=np.array(sizes, np.float32))
    return dataclasses.replace(frame, people=people)


def _paired(frames: list[Frame]) -> Split:
    return Split(skeleton=MPII, records=[dict.fromkeys(MODALITIES, frame) for frame in frames])
