"""The checks of an export that go beyond its format: its images, and labels that look odd."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.custom import Export, frames_of
from jaxpose.formats.files import read_bytes
from jaxpose.formats.findings import Findings
from jaxpose.formats.holding_out import scene_of
from jaxpose.formats.record import Frame, Split

_EXAMPLES = 3


def inspect_labels(export: Export) -> None:
    findings = export.findings
    for name, split in export.splits.items():
        _inspect_split(name, split, findings)
    for split in [*export.splits.values()][:1]:
        if not split.skeleton.can_mirror:
            findings.warnings.append(
                "The joints' names do not pair left with right, so no image is mirrored."
            )
        if split.skeleton.names[0] == "joint_0":
            findings.warnings.append(
                "The joints have no names, so none can keep what a model has learnt of it. List "
                "them under `kpt_names`."
            )


def inspect_presence(export: Export) -> None:
    """Short of decoding the images."""
    for frame in (frame for split in export.splits.values() for frame in frames_of(split)):
        if frame.path and not frame.path.is_file():
            export.findings.fault(f"{frame.path}: No such file. Put it there, or drop its labels.")


def inspect_images(
    export: Export, splits: Collection[str], progress: Callable[[int, int], None]
) -> None:
    """Decodes each one, and looks for the same picture on both sides of the split."""
    frames = [
        (name, frame)
        for name, split in export.splits.items()
        if name in splits
        for frame in frames_of(split)
    ]
    trained, leaked, threads = {}, [], os.process_cpu_count() or 1
    with ThreadPoolExecutor(threads) as pool:
        outcomes = pool.map(_digest, (frame for _, frame in frames), buffersize=4 * threads)
        for done, ((split, frame), outcome) in enumerate(zip(frames, outcomes, strict=True), 1):
            progress(done, len(frames))
            if isinstance(outcome, UserError):
                export.findings.fault(str(outcome))
                continue
            name = frame.file_name
            keys = [outcome, *[scene_of(name.rpartition("/")[2])] * (".rf." in name)]
            if split == "train":
                trained |= dict.fromkeys(keys, name)
            elif twin := next((trained[key] for key in keys if key in trained), None):
                leaked.append(name if twin == name else f"{name} (as {twin})")
    if leaked:
        export.findings.warnings.append(
            f"The same image is in training and in validation or test, which flatters the score: "
            f"{_some(leaked)}. Keep each in one split."
        )


def _digest(frame: Frame) -> bytes | UserError:
    assert frame.path
    try:
        pixels = dataclasses.replace(frame, image=read_bytes(frame.path)).pixels()
    except UserError as error:
        return error
    return hashlib.sha256(np.ascontiguousarray(pixels)).digest()


def _inspect_split(name: str, split: Split, findings: Findings) -> None:
    frames = frames_of(split)
    keypoints, boxes, crowd = (
        np.concatenate([getattr(frame.people, field) for frame in frames])
        for field in ("keypoints", "boxes", "crowd")
    )
    owners = np.repeat(np.arange(len(frames)), [len(frame.people.ids) for frame in frames])
    labelled = keypoints[..., 2] > 0
    findings.left_out["crowds"] += int(crowd.sum())
    findings.left_out["people with no labelled joint"] += int((~crowd & ~labelled.any(1)).sum())
    if not labelled.any():
        findings.fault(f"Nobody in the {name} split has a labelled joint. Label some of them.")
        return
    if never := [
        x for x, seen in zip(split.skeleton.names, labelled.any(0), strict=True) if not seen
    ]:
        findings.warnings.append(f"Nobody in the {name} split has these joints: {_some(never)}.")

    def astray(corners: np.ndarray, sides: np.ndarray, margin: float) -> np.ndarray:
        reach = (0.5 + margin) * sides + margin * sides.max(1, keepdims=True) + 1
        offsets = np.abs(keypoints[..., :2] - (corners + sides / 2)[:, None])
        return ((offsets > reach[:, None]).any(2) & labelled).any(1)

    sizes = np.float32([(frame.size or (1e9, 1e9))[::-1] for frame in frames])[owners]
    known = sizes[:, 0] < 1e9
    oddities = {
        "a joint far outside the image. Was it resized?": known & astray(0 * sizes, sizes, 0.05),
        "a joint far outside their box. Is it someone else's?": astray(
            boxes[:, :2], boxes[:, 2:], 0.25
        ),
        "a box that runs far past the image. Boxes are x, y, width, height.": (
            boxes[:, :2] + boxes[:, 2:] > 1.25 * sizes
        ).any(1),
        "a flat box, on which OKS passes nothing.": (boxes[:, 2:] == 0).any(1) & labelled.any(1),
    }
    for oddity, people in oddities.items():
        if people.any():
            files = dict.fromkeys(frames[i].file_name for i in owners[people].tolist())
            findings.warnings.append(f"In {_some(files)}, someone has {oddity}")


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = len(listed) - _EXAMPLES
    return ", ".join(listed[:_EXAMPLES]) + f" and {more:,} more" * (more > 0)
