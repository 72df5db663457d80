"""How a record is laid out as a TFDS example, and back."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from jaxpose.formats.record import Frame, People, Record

ANY_MODALITY = "frame"  # the key of a frame whose modality is among its tags


def features(modalities: Iterable[str], head_sizes: bool, tags: bool) -> tfds.features.FeaturesDict:
    def frame() -> dict[str, Any]:
        def rows(*shape: int, dtype: type = np.float32) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=(None, *shape), dtype=dtype)

        optional: dict[str, Any] = {"head_sizes": rows()} if head_sizes else {}
        optional |= {"tags": tfds.features.Text()} if tags else {}
        return {
            # The file's own bytes, so that depth and orientation survive.
            "image": tfds.features.Tensor(shape=(), dtype=np.object_),
            "file_name": tfds.features.Text(),
            # Ids are JSON text, because they may be numbers or strings.
            "image_id": tfds.features.Text(),
            "person_ids": tfds.features.Text(),
            "boxes": rows(4),
            # A row per joint of each person in turn: TFDS cannot keep two open sizes if one is 0.
            "keypoints": rows(3),
            "joints": tfds.features.Scalar(np.int32),
            "areas": rows(),
            "crowd": rows(dtype=np.bool_),
        } | optional

    return tfds.features.FeaturesDict({modality: frame() for modality in modalities})


def to_example(record: Record) -> dict[str, Any]:
    return {
        modality: {
            "image": frame.image,
            "file_name": frame.file_name,
            "image_id": json.dumps(frame.image_id),
            "person_ids": json.dumps(frame.people.ids),
            "boxes": frame.people.boxes,
            "keypoints": frame.people.keypoints.reshape(-1, 3),
            "joints": frame.people.keypoints.shape[1],
            "areas": frame.people.areas,
            "crowd": frame.people.crowd,
        }
        | ({} if frame.people.head_sizes is None else {"head_sizes": frame.people.head_sizes})
        | ({} if frame.tags is None else {"tags": json.dumps(frame.tags)})
        for modality, frame in record.items()
    }


def to_record(example: Mapping[str, Any]) -> Record:
    record = {
        modality: Frame(
            image=frame["image"],
            file_name=frame["file_name"].decode(),
            image_id=json.loads(frame["image_id"]),
            tags=json.loads(frame["tags"]) if "tags" in frame else None,
            people=People(
                ids=json.loads(frame["person_ids"]),
                boxes=frame["boxes"],
                keypoints=frame["keypoints"].reshape(-1, frame["joints"], 3),
                areas=frame["areas"],
                crowd=frame["crowd"].astype(bool),
                head_sizes=frame.get("head_sizes"),
            ),
        )
        for modality, frame in example.items()
    }
    if frame := record.get(ANY_MODALITY):
        return {(frame.tags or {})["modality"]: frame}
    return record
