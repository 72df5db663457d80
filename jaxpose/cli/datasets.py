"""Data sets by name, built if need be."""

import contextlib
import io
from pathlib import Path

import filelock

from datasets_tfds import BUILDERS, CocoMm, PoseBuilder
from jaxpose.cli.console import progress_bar
from jaxpose.errors import UserError


def builder_class(name: str) -> type[PoseBuilder]:
    if name not in BUILDERS:
        raise UserError(f"There is no data set {name!r}. Choose from {', '.join(BUILDERS)}.")
    return BUILDERS[name]


def find(name: str, root: str | None, split: str | None, translator: str | None) -> PoseBuilder:
    """The builder of one split. It checks that the files are there, and builds nothing yet."""
    kind = builder_class(name)
    settings = {"translator": translator} if translator and issubclass(kind, CocoMm) else {}
    return kind(root=root, splits=[kind.split_named(split)], **settings)


def prepare(builder: PoseBuilder) -> None:
    folder = Path(builder.data_dir)
    if not builder.is_prepared():
        # Runs and hosts that share a cache wait for one build, instead of each making its own.
        with (
            filelock.FileLock(folder.parent.with_name(f"{folder.parent.name}.lock")),
            progress_bar(
                f"Building {builder.name} {builder.splits[0]}", "images"
            ) as builder.progress,
            contextlib.redirect_stdout(io.StringIO()),  # TFDS prints, and stdout is for results
        ):
            builder.download_and_prepare()
    builder.info.read_from_directory(folder)
