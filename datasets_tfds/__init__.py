"""TFDS builders. Importing this package registers them."""

from datasets_tfds.builder import PoseBuilder
from datasets_tfds.coco_mm import CocoMm
from datasets_tfds.demo import Demo
from datasets_tfds.features import to_record
from datasets_tfds.rai_mm import RaiMm

BUILDERS: dict[str, type[PoseBuilder]] = {
    builder.name: builder for builder in (CocoMm, RaiMm, Demo)
}

__all__ = ["BUILDERS", "CocoMm", "Demo", "PoseBuilder", "RaiMm", "to_record"]
