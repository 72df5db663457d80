"""Runs a model over a labelled split, ready for scoring."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxpose.formats.images import brightness
from jaxpose.formats.palettes import as_seen
from jaxpose.formats.record import Record, Split
from jaxpose.formats.results import Detections, Pose
from jaxpose.inference.detector import find_people
from jaxpose.inference.estimator import Estimator
from jaxpose.inference.poses import View
from jaxpose.metrics.lighting import Lighting
from jaxpose.modalities import VISIBLE
from jaxpose.training import hosts


class Scene(NamedTuple):
    labels: Record  # without its images
    brightness: float  # of its visible frame, from 0 to 255
    lighting: str | None
    poses: list[Pose]
    features: dict[str, list[np.ndarray]]  # by modality, in the first scenes only


def predict_split(
    estimator: Estimator,
    split: Split,
    modalities: list[str],
    detections: Detections | Literal["detector"] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    lighting: Lighting | None = None,
    unscored: Collection[str] = (),
) -> list[Scene]:
    """A scene per record, on every host. Without `detections`, the true boxes are used.

    The `unscored` joints are those that the model may lack. They come out as zeros.
    """
    order = estimator.skeleton.order_of(split.skeleton, unscored)
    share = range(jax.process_index(), len(split.records), jax.process_count())
    scenes: dict[int, Scene] = {}
    asked: list[tuple[Scene, str, np.ndarray]] = []

    def views() -> Iterator[View]:
        for done, index in enumerate(share, 1):
            record = split.records[index]
            pixels = {
                name: record[name].pixels() for name in record.keys() & {VISIBLE, *modalities}
            }
            labels = {name: dataclasses.replace(frame, image=b"") for name, frame in record.items()}
            level = brightness(pixels[VISIBLE]) if VISIBLE in pixels else 0
            lit = (
                lighting.of(record[VISIBLE], pixels[VISIBLE])
                if lighting and VISIBLE in record
                else None
            )
            scenes[index] = Scene(labels, level, lit, [], {})
            for modality in (name for name in modalities if name in record):
                seen = as_seen(pixels[modality], modality)
                if detections == "detector":
                    boxes = find_people(seen, modality)
                else:
                    boxes = _scored_boxes(record, modality, detections)
                asked.append((scenes[index], modality, boxes))
                given = None if estimator.card.model.bottom_up else boxes[:, :4]
                yield View(seen, estimator.card.modality_for(seen, modality), given)
            progress(done, len(share))

    for found, (scene, modality, boxes) in zip(estimator.find(views()), asked, strict=True):
        keypoints = np.pad(found.keypoints, [(0, 0), (0, 1), (0, 0)])[:, order]
        scores = found.scores
        kept = range(len(scores))
        if detections is not None:
            scores = boxes[:, 4] * scores
            kept = estimator.distinct(found, scores, boxes[:, :4])
        image_id = scene.labels[modality].image_id
        scene.poses.extend(Pose(modality, image_id, keypoints[i], float(scores[i])) for i in kept)
        scene.features[modality] = found.features
    everyone = {index: scene for part in hosts.gather(scenes) for index, scene in part.items()}
    return [everyone[index] for index in range(len(split.records))]


def _scored_boxes(record: Record, modality: str, detections: Detections | None) -> np.ndarray:
    """[N, 5]: x, y, w, h, score."""
    frame = record[modality]
    if detections is not None:
        return np.array(detections.get((modality, frame.image_id), [])).reshape(-1, 5)
    boxes = frame.people.boxes[frame.people.posed]
    return np.column_stack([boxes, np.ones(len(boxes), np.float32)])
