"""What every pose data set shares: a cached ArrayRecord build that follows its source files."""

import abc
import dataclasses
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from datasets_tfds.features import features, to_example, to_record
from jaxpose.data.sampling import list_people
from jaxpose.errors import UserError
from jaxpose.formats.files import locked, read_bytes, stamp
from jaxpose.formats.folder import SPLIT_WORDS
from jaxpose.formats.record import Record, Split
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.metrics.lighting import Lighting
from jaxpose.modalities import MODALITIES

type Completer = Callable[[Record], Record]

RECORDS_PER_SHARD = 512


class PoseBuilder(tfds.core.dataset_builder.ShardBasedBuilder, skip_registration=True):
    """Shard-based, because TFDS's generator builds spill through TensorFlow past about 1 GiB.

    The config's name is a fingerprint of the source files and the settings, so that a change in
    either gives a fresh build.
    """

    VERSION = tfds.core.Version("1.0.0")  # of the stored layout
    SPLITS: ClassVar[tuple[str, ...]]
    DESCRIPTION: ClassVar[str]
    CITATION: ClassVar[str | None] = None
    NEEDS_ROOT: ClassVar[bool] = True
    MODALITIES: ClassVar[tuple[str, ...]] = MODALITIES
    HEAD_SIZES: ClassVar[bool] = False  # whether it has them, and so is scored by PCKh
    LIGHTING: ClassVar[Lighting | None] = None  # the bins that scores are broken down by
    OWN_JOINTS: ClassVar[tuple[str, ...]] = ()  # a model that lacks these is scored on the rest
    TAGGED: ClassVar[bool] = False  # whether its frames keep `tags`

    def __init__(
        self,
        *,
        root: str | Path | None = None,
        splits: Sequence[str] | None = None,
        progress: Callable[[int, int], None] = lambda done, total: None,
        **kwargs: Any,
    ) -> None:
        """`root` is the publisher's folder; `splits` defaults to those whose labels are in it."""
        self.root = self.checked_root(root)
        if splits is None:
            found = [s for s in self.SPLITS if self.root and self.sources(self.root, s)[0].exists()]
            splits = found or self.SPLITS
        self.splits = [self.split_named(name) for name in splits]
        self.progress = progress
        kwargs["config"] = tfds.core.BuilderConfig(name=self._fingerprint(), version=self.VERSION)
        try:
            super().__init__(**kwargs | {"file_format": "array_record"})
        except AssertionError as error:  # TFDS's form of a mismatch
            if "version" not in str(error):
                raise
            raise UserError(
                f"{self.data_dir} has another format version than {self.VERSION}, which this "
                "jaxpose reads. Upgrade jaxpose, or delete that folder to build it again."
            ) from error

    @classmethod
    @abc.abstractmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        """The files and image folders that a split is made of, with its labels first."""

    @classmethod
    @abc.abstractmethod
    def read(cls, root: Path | None, split: str) -> Split:
        """A split's labels, without reading any image."""

    @property
    def settings(self) -> dict[str, Any]:
        """Whatever shapes the records besides the files."""
        return {}

    def labels(self, root: Path | None, split: str) -> Split:
        """`read`, under this builder's settings."""
        return self.read(root, split)

    def modalities(self, split: str) -> list[str]:
        """Those that the split has frames in."""
        return [*self.MODALITIES]

    def stored_modalities(self) -> tuple[str, ...]:
        return self.MODALITIES

    def fetch(self, dl_manager: tfds.download.DownloadManager) -> Path | None:
        """The root to build from."""
        return self.root

    def completer(
        self, root: Path | None, name: str, split: Split
    ) -> tuple[Completer, dict[str, Any]]:
        """What reads and checks a record's images, and facts to keep beside the split.

        It travels to Beam's workers, so it must not refer to the builder.
        """
        return _with_images, {}

    @classmethod
    def matlab_truth(cls, root: Path | None, split: str) -> Split:
        """The split as a `.mat` file of predictions knows it."""
        raise UserError("A .mat file of predictions is scored on mpii_mm's validation split.")

    @classmethod
    def checked_root(cls, root: str | Path | None) -> Path | None:
        if not root:
            if cls.NEEDS_ROOT:
                raise UserError(f"{cls.name} cannot be downloaded: give its folder as the root.")
            return None
        path = Path(root).expanduser()
        if not path.is_dir():
            raise UserError(
                f"{path}: no such folder. Give the folder that holds {cls.name}'s files."
            )
        return path

    @classmethod
    def default_split(cls, root: Path | None) -> str:
        """The one to score."""
        return "validation" if "validation" in cls.SPLITS else "test"

    @classmethod
    def test_splits(cls, root: Path | None) -> list[str]:
        """Those that a file of results may be for, when no split is named."""
        return [cls.default_split(root)]

    @classmethod
    def split_named(cls, name: str) -> str:
        if (split := SPLIT_WORDS.get(name, name)) not in cls.SPLITS:
            raise UserError(f"{cls.name} has no split {name!r}, only {', '.join(cls.SPLITS)}.")
        return split

    def stored(self, split: str) -> Split:
        """A built split, whose records are read as they are asked for."""
        skeleton = Skeleton.from_json(self.facts(split)["skeleton"])
        return Split(skeleton=skeleton, records=_StoredRecords(self.data_dir, split))

    def facts(self, split: str) -> dict[str, Any]:
        """`skeleton`, `people` (as from `list_people`), `labels` (a hash) and more."""
        metadata: Any = self.info.metadata
        return metadata[split]

    def download_and_prepare(self, *, wait: bool = False, **kwargs: Any) -> None:
        """The hosts of one run `wait` for each other's build. Any other process is refused."""
        if "://" in str(self.data_dir):
            raise UserError(
                f"{self.data_dir} is a bucket. Build on a file system, and copy it there."
            )
        config = kwargs.pop("download_config", None) or tfds.download.DownloadConfig()
        if config.beam_options and not config.beam_runner:  # which TFDS would build without Beam
            runner = config.beam_options.get_all_options()["runner"] or "DirectRunner"
            config = config.replace(beam_runner=runner)
        self._on_beam, folder = bool(config.beam_runner), Path(self.data_dir)
        if not self.is_prepared():
            busy = f"Another process is building {folder}. Start this one once that has ended."
            with locked(folder.parent.with_name(f"{folder.parent.name}.lock"), busy, wait):
                for killed in folder.parent.glob("incomplete.*"):
                    shutil.rmtree(killed)
                self._build(download_config=config.replace(try_download_gcs=False), **kwargs)
        self.info.read_from_directory(folder)

    def _build(self, **kwargs: Any) -> None:
        try:
            super().download_and_prepare(**kwargs)
        except RuntimeError as error:  # ArrayRecord's form of an OSError
            if "() failed" not in str(error):
                raise
            raise UserError(
                f"{self.name} could not be written to {self.data_dir}: {error}\n"
                "Make room there, or point TFDS_DATA_DIR to another disk."
            ) from error

    def _info(self) -> tfds.core.DatasetInfo:
        return _LocalInfo(
            builder=self,
            description=self.DESCRIPTION,
            citation=self.CITATION,
            features=features(self.stored_modalities(), self.HEAD_SIZES, self.TAGGED),
            metadata=tfds.core.MetadataDict(),
        )

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.splits, self.settings)).encode())
        root = self.root
        for path in (
            (path for split in self.splits for path in self.sources(root, split)) if root else ()
        ):
            if not path.exists():
                raise UserError(f"{path} is missing. {self.DESCRIPTION}")
            files = (
                [
                    folder / name
                    for folder, _, names in path.walk(follow_symlinks=True)
                    for name in names
                ]
                if path.is_dir()
                else [path]
            )
            for file in sorted(file for file in files if file.exists()):
                digest.update(repr((file.relative_to(path), *stamp(file))).encode())
        return f"{'-'.join(self.splits)}-{digest.hexdigest()[:16]}"

    def _shard_iterators_per_split(
        self, dl_manager: tfds.download.DownloadManager
    ) -> dict[str, list[Callable[[], Iterator[Any]]]]:
        root = self.fetch(dl_manager)
        splits = {name: _worth_storing(self.labels(root, name), name) for name in self.splits}
        total, counter = sum(len(split.records) for split in splits.values()), itertools.count(1)

        def count() -> None:
            self.progress(next(counter), total)

        metadata: Any = self.info.metadata
        shards, report = {}, None if self._on_beam else count
        for name, split in splits.items():
            complete, facts = self.completer(root, name, split)
            metadata[name] = _facts(split) | self.settings | facts
            parts = itertools.batched(split.records, RECORDS_PER_SHARD)
            shards[name] = [partial(_shard, part, complete, report) for part in parts]
        return shards


def _shard(
    records: Sequence[Record], complete: Completer, report: Callable[[], None] | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    threads = os.process_cpu_count() or 1
    with ThreadPoolExecutor(threads) as pool:
        for key, record in enumerate(pool.map(complete, records, buffersize=4 * threads)):
            if report:
                report()
            yield key, to_example(record)


def _with_images(record: Record) -> Record:
    loaded = {
        modality: dataclasses.replace(frame, image=read_bytes(frame.path)) if frame.path else frame
        for modality, frame in record.items()
    }
    for frame in loaded.values():
        frame.pixels()
    return loaded


def _worth_storing(split: Split, name: str) -> Split:
    """Scoring needs images with nobody in them, for the false alarms; training does not."""
    if name != "train":
        return split
    records = [r for r in split.records if any(len(frame.people.posed) for frame in r.values())]
    return dataclasses.replace(split, records=records)


def _facts(split: Split) -> dict[str, Any]:
    labels = hashlib.sha256()
    for frame in (frame for record in split.records for frame in record.values()):
        labels.update(np.append(frame.people.boxes, frame.people.keypoints).tobytes())
    return {
        "skeleton": dataclasses.asdict(split.skeleton),
        "people": list_people(split.records, split.skeleton),
        "labels": labels.hexdigest(),
    }


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Google's bucket knows nothing of these data sets, and asking it stalls offline."""


class _StoredRecords(Sequence[Record]):
    """Pickles as a path, so that each data worker opens the files for itself."""

    def __init__(self, folder: str, split: str) -> None:
        self._folder, self._split = folder, split

    @cached_property
    def _source(self) -> Any:
        builder: Any = tfds.builder_from_directory(self._folder)
        return builder.as_data_source(self._split)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        return to_record(self._source[range(len(self))[index]])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder, self._split)
