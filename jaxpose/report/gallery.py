"""The people whom a model gets most right and most wrong."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpose.formats.images import encode_jpeg
from jaxpose.formats.record import Split
from jaxpose.formats.results import Pose
from jaxpose.inference.evaluation import Scene
from jaxpose.keypoints import geometry
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.keypoints.suppression import joint_similarity
from jaxpose.report.overlay import draw_pose, draw_truth, portrait

PER_ROW = 8


class Match(NamedTuple):
    oks: float
    record: int
    person: int
    pose: Pose | None


def gallery(
    split: Split, scenes: Sequence[Scene], modalities: Sequence[str]
) -> list[dict[str, Any]]:
    """Rows of captioned JPEGs in base64: the best and the worst people of each modality."""
    rows = []
    for modality in modalities:
        ranked = sorted(matches(scenes, modality, split.skeleton), key=lambda match: match.oks)
        for title, order in (("best", ranked[::-1]), ("worst", ranked)):
            people = [_picture(split, match, modality) for match in order[:PER_ROW]]
            rows.append({"title": f"{modality.capitalize()}: {title}", "people": people})
    return rows


def matches(scenes: Sequence[Scene], modality: str, skeleton: Skeleton) -> Iterator[Match]:
    for index, scene in enumerate(scenes):
        if modality not in scene.labels:
            continue
        people = scene.labels[modality].people
        poses = [pose for pose in scene.poses if pose.modality == modality]
        found = np.array([pose.keypoints[:, :2] for pose in poses]).reshape(-1, len(skeleton), 2)
        for person in people.posed:
            truth = people.keypoints[person]
            similarity = joint_similarity(
                found, truth[:, :2], np.asarray(people.areas[person]), skeleton
            )
            oks = similarity[:, truth[:, 2] > 0].mean(1)
            yield Match(oks.max(initial=0), index, person, poses[oks.argmax()] if poses else None)


def _picture(split: Split, match: Match, modality: str) -> dict[str, Any]:
    frame = split.records[match.record][modality]
    box, truth = frame.people.boxes[match.person], frame.people.keypoints[match.person]
    labelled = truth[:, 2] > 0
    canvas, transform = portrait(frame.pixels(), modality, box, truth)
    draw_truth(canvas, geometry.apply(transform, truth[labelled, :2]))
    if match.pose:
        draw_pose(
            canvas, geometry.apply(transform, match.pose.keypoints[:, :2]), split.skeleton, labelled
        )
    jpeg = base64.b64encode(encode_jpeg(canvas)).decode()
    return {"file_name": frame.file_name, "oks": float(match.oks), "jpeg": jpeg}
