"""The one record that every reader yields and every data set stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.images import decode_image
from jaxpose.keypoints.skeleton import Skeleton

type Id = int | str


@dataclass(frozen=True, kw_only=True)
class People:
    """The labelled people of one image, in its pixels."""

    ids: Sequence[Id]
    boxes: np.ndarray  # [N, 4]: x, y, w, h
    keypoints: np.ndarray  # [N, K, 3]: x, y, and 0 unlabelled, 1 hidden or 2 visible
    areas: np.ndarray  # [N]
    crowd: np.ndarray  # [N]
    head_sizes: np.ndarray | None = None  # [N], where the labels are scored by PCKh
    # For translators; data sets do not store these.
    outlines: Sequence[Any] = ()  # COCO segmentations
    levels: np.ndarray | None = None  # [H, W] of heat levels, where masks of all things are at hand

    @property
    def posed(self) -> np.ndarray:
        """Indices of the single people who have a labelled joint."""
        return np.flatnonzero(~self.crowd & (self.keypoints[..., 2] > 0).any(1))


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One image in one modality."""

    image_id: Id
    file_name: str
    people: People
    size: tuple[int, int] | None = None  # height and width, where the labels state them
    path: Path | None = None
    image: bytes = b""  # the encoded file, once it is read
    tags: dict[str, Any] | None = None  # further fields of the labels, in data sets that keep them

    def pixels(self) -> np.ndarray:
        name = str(self.path or self.file_name)
        pixels = decode_image(self.image, name)
        if self.size not in (None, pixels.shape[:2]):
            raise UserError(
                f"{name} is displayed at {pixels.shape[:2]} (height, width), but its labels say "
                f"{self.size}. It was resized or rotated after labelling: restore the original."
            )
        return pixels


type Record = dict[str, Frame]
"""One scene, by modality."""


def without_joints(record: Record, joints: Sequence[int]) -> Record:
    """With those joints unlabelled in everyone."""
    changed = {}
    for modality, frame in record.items():
        keypoints = frame.people.keypoints.copy()
        keypoints[:, joints] = 0
        changed[modality] = replace(frame, people=replace(frame.people, keypoints=keypoints))
    return changed


@dataclass(frozen=True, kw_only=True)
class Split:
    skeleton: Skeleton
    records: Sequence[Record]

    def mapped(self, change: Callable[[Record], Record]) -> "Split":
        """Each record is changed as it is read."""
        return Split(skeleton=self.skeleton, records=_Mapped(self.records, change))


@dataclass(frozen=True)
class _Mapped(Sequence[Record]):
    records: Sequence[Record]
    change: Callable[[Record], Record]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: Any) -> Any:
        return self.change(self.records[index])
