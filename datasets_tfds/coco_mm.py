"""COCO-MM: COCO's people, with an infrared-style view made of each photograph."""

import dataclasses
import logging
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds

from datasets_tfds.builder import PoseBuilder
from jaxpose.errors import FetchError, UserError
from jaxpose.formats.coco import read_coco
from jaxpose.formats.files import read_bytes
from jaxpose.formats.images import encode_jpeg, to_unit_range
from jaxpose.formats.record import Record, Split
from jaxpose.infrared import Translator, translator_named
from jaxpose.modalities import INFRARED, MODALITIES, VISIBLE

SERVER = "http://images.cocodataset.org"
TRAINING_PEOPLE = 149_813

_FOLDERS = {"train": "train2017", "validation": "val2017"}
# By the folder that each one unpacks to: its place on the server, and its size in GB.
_ARCHIVES = {
    "annotations": ("annotations/annotations_trainval2017.zip", 0.25),
    "train2017": ("zips/train2017.zip", 19.3),
    "val2017": ("zips/val2017.zip", 0.8),
}
BY_HAND = "\n".join(
    [
        "To get COCO by hand, fetch",
        *(f"  {SERVER}/{place} ({size} GB)" for place, size in _ARCHIVES.values()),
        "and unzip them into one folder. Give it as --config.data.root, or to eval as --root.",
    ]
)

_log = logging.getLogger(__name__)


class CocoMm(PoseBuilder):
    SPLITS = tuple(_FOLDERS)
    NEEDS_ROOT = False
    DESCRIPTION = (
        "COCO-MM is built from COCO 2017: annotations/person_keypoints_train2017.json with the "
        "images in train2017/, and likewise for val2017."
    )
    CITATION = """@inproceedings{lin2014coco,
  title={Microsoft COCO: Common Objects in Context},
  author={Lin, Tsung-Yi and others}, booktitle={ECCV}, year={2014}}"""

    def __init__(
        self, *, translator: str | Translator = "heat", seed: int = 0, **kwargs: Any
    ) -> None:
        self.translator = (
            translator_named(translator) if isinstance(translator, str) else translator
        )
        self.seed = seed
        super().__init__(**kwargs)

    @classmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        folder = _FOLDERS[split]
        # Ultralytics' download puts the image folders one level down.
        images = root / "images" / folder if (root / "images" / folder).is_dir() else root / folder
        return [root / "annotations" / f"person_keypoints_{folder}.json", images]

    @classmethod
    def read(cls, root: Path | None, split: str) -> Split:
        if root is None:
            raise UserError("Give COCO's folder as the root: the labels are read from there.")
        labels, images = cls.sources(root, split)
        skeleton, frames = read_coco(labels, images)
        return Split(
            skeleton=skeleton, records=[dict.fromkeys(MODALITIES, frame) for frame in frames]
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {"translator": self.translator.identity, "seed": self.seed}

    def describe(self, split: Split) -> dict[str, Any]:
        # A true outline paints the answer's silhouette into the picture, so its share is on record.
        outlines = [bool(o) for record in split.records for o in record[VISIBLE].people.outlines]
        return {"masks": {"labelled": sum(outlines), "unlabelled": len(outlines) - sum(outlines)}}

    def complete(self, record: Record) -> Record:
        frame = record[VISIBLE]
        assert frame.path is not None
        frame = dataclasses.replace(frame, image=read_bytes(frame.path))
        photograph = to_unit_range(frame.pixels())
        if photograph.shape[2] == 1:
            photograph = photograph.repeat(3, axis=2)
        rng = np.random.default_rng([self.seed, zlib.crc32(frame.file_name.encode())])
        heat = np.round(255 * self.translator(photograph, frame.people, rng)).astype(np.uint8)
        return {VISIBLE: frame, INFRARED: dataclasses.replace(frame, image=encode_jpeg(heat))}

    def fetch(self, dl_manager: tfds.download.DownloadManager) -> Path:
        if self.root:
            return self.root
        root = Path(dl_manager.download_dir) / "coco2017"
        needed = ["annotations", *(_FOLDERS[split] for split in self.splits)]
        urls = {
            name: f"{SERVER}/{_ARCHIVES[name][0]}" for name in needed if not (root / name).exists()
        }
        if not urls:
            return root
        size = sum(_ARCHIVES[name][1] for name in urls)
        _log.info(
            f"Downloading COCO 2017 into {root}: {size:.1f} GB, and about {3 * size:.0f} GB "
            "of disk once it is unpacked and built."
        )
        try:
            # Offline, TFDS would retry for over three minutes before it said so.
            requests.head(SERVER, timeout=30)
            archives: Any = dl_manager.download(urls)
        except (OSError, tfds.download.DownloadError) as error:
            raise FetchError(
                f"COCO could not be downloaded ({type(error).__name__}).\n{BY_HAND}"
            ) from error
        root.mkdir(parents=True, exist_ok=True)
        for name, archive in archives.items():
            # TFDS's own extractor needs TensorFlow.
            with (
                zipfile.ZipFile(archive) as opened,
                tempfile.TemporaryDirectory(dir=root) as partial,
            ):
                opened.extractall(partial)
                (Path(partial) / name).rename(root / name)
        return root
