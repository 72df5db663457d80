"""COCO-MM: COCO's people, with an infrared-style view made of each photograph."""

import logging
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import requests
import tensorflow_datasets as tfds

from datasets_tfds.translated import LABELS, TranslatedBuilder
from jaxpose.errors import FetchError, UserError
from jaxpose.formats.coco import read_coco
from jaxpose.formats.record import Split
from jaxpose.modalities import MODALITIES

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


class CocoMm(TranslatedBuilder):
    SPLITS = tuple(_FOLDERS)
    NEEDS_ROOT = False
    DESCRIPTION = (
        "COCO-MM is built from COCO 2017: annotations/person_keypoints_train2017.json with the "
        "images in train2017/, and likewise for val2017."
    )
    CITATION = """@inproceedings{lin2014coco,
  title={Microsoft COCO: Common Objects in Context},
  author={Lin, Tsung-Yi and others}, booktitle={ECCV}, year={2014}}"""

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

    def usual_masks(self, root: Path | None, split: str) -> str | Path:
        """COCO's masks of all things where they are at hand, and else those of the people."""
        path = root and root / "annotations" / f"instances_{_FOLDERS[split]}.json"
        return path if path and path.exists() else LABELS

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
