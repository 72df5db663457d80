"""Scores per modality and across them, under the MAPE paper's names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpose.formats.images import luma, to_unit_range
from jaxpose.formats.record import Record
from jaxpose.formats.results import Pose
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.metrics.oks import average_precision
from jaxpose.metrics.pckh import PARTS, pckh
from jaxpose.modalities import INFRARED, SUFFIXES, VISIBLE

LOW_LIGHT_LUMA = 55  # of 255
LIGHTING = {"well_lit": False, "low_light": True}
HEADLINES = (
    *(f"{name}_{suffix}" for suffix in SUFFIXES.values() for name in ("AP", "AR", "PCKh")),
    *("mmAP", "mmAR", "mmPCKh", "diAP", "diAR"),
)


def is_low_light(visible: np.ndarray) -> bool:
    return bool(255 * luma(to_unit_range(visible)).mean() < LOW_LIGHT_LUMA)


def score(
    records: Sequence[Record],
    poses: Sequence[Pose],
    skeleton: Skeleton,
    modalities: Sequence[str],
    low_light: Sequence[bool] | None = None,
) -> dict[str, Any]:
    """Each modality is scored apart; `mm` is the mean of the two, and `di` their distance."""
    scores: dict[str, Any] = {}
    for modality in modalities:
        frames = [record[modality] for record in records]
        metric = average_precision if frames[0].people.head_sizes is None else pckh
        own = metric(frames, [pose for pose in poses if pose.modality == modality], skeleton)
        own["people"] = sum(len(frame.people.posed) for frame in frames)
        scores |= {f"{name}_{SUFFIXES[modality]}": value for name, value in own.items()}
    for name in ("AP", "AR", "PCKh"):
        visible, infrared = (scores.get(f"{name}_{SUFFIXES[m]}") for m in (VISIBLE, INFRARED))
        if visible is not None and infrared is not None:
            scores |= {f"mm{name}": (visible + infrared) / 2, f"di{name}": abs(visible - infrared)}
    if low_light is not None:
        for name, wanted in LIGHTING.items():
            if part := [r for r, dark in zip(records, low_light, strict=True) if dark == wanted]:
                scores[name] = score(part, poses, skeleton, modalities)
    return scores


def table(scores: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The headline scores as a header and rows of text, with a row for each lighting or part."""
    names = [name for name in HEADLINES if name in scores]
    parts = {"all": scores} | {
        name.replace("_", " "): scores[name] for name in LIGHTING if name in scores
    }
    for part in PARTS:
        if own := {name.replace(f"_{part}", ""): x for name, x in scores.items() if part in name}:
            parts[part] = own
    rows = [
        [label, *("-" if part.get(name) is None else f"{part[name]:.1f}" for name in names)]
        for label, part in parts.items()
    ]
    return ["", *names], rows
