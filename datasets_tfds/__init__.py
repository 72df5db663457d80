"""TFDS builders. Importing this package registers them."""

from datasets_tfds.builder import PoseBuilder
from datasets_tfds.coco_mm import CocoMm
from datasets_tfds.custom import Custom
from datasets_tfds.demo import Demo
from datasets_tfds.exlpose import Exlpose
from datasets_tfds.features import to_record
from datasets_tfds.llip import Llip
from datasets_tfds.mpii_mm import MpiiMm
from datasets_tfds.rai_mm import RaiMm
from datasets_tfds.uch import Uch

BUILDERS: dict[str, type[PoseBuilder]] = {
    builder.name: builder for builder in (CocoMm, MpiiMm, RaiMm, Uch, Llip, Exlpose, Custom, Demo)
}

__all__ = [
    "BUILDERS",
    "CocoMm",
    "Custom",
    "Demo",
    "Exlpose",
    "Llip",
    "MpiiMm",
    "PoseBuilder",
    "RaiMm",
    "Uch",
    "to_record",
]
