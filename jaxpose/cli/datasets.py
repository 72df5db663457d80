"""Data sets by name, built if need be."""

import contextlib
import io
from collections.abc import Iterable, Sequence

import jax

from datasets_tfds import BUILDERS, Custom, PoseBuilder
from datasets_tfds.translated import TranslatedBuilder
from jaxpose.cli import check
from jaxpose.cli.console import progress_bar
from jaxpose.errors import UserError
from jaxpose.infrared import Translator
from jaxpose.modalities import camera_of


def builder_class(name: str) -> type[PoseBuilder]:
    if name not in BUILDERS:
        raise UserError(f"There is no data set {name!r}. Choose from {', '.join(BUILDERS)}.")
    return BUILDERS[name]


def find(
    name: str,
    root: str | None,
    split: str | None,
    translator: str | Translator | None,
    masks: str | None = None,
    modality: str | None = None,
) -> PoseBuilder:
    """The builder of one split. It checks that the files are there, and builds nothing yet."""
    kind = builder_class(name)
    asked = (
        {"translator": translator, "masks": masks} if issubclass(kind, TranslatedBuilder) else {}
    )
    asked |= {"modality": modality} if kind is Custom else {}
    settings = {name: value for name, value in asked.items() if value}
    return kind(root=root, splits=[split_of(kind, root, split)], **settings)


def split_of(kind: type[PoseBuilder], root: str | None, split: str | None) -> str:
    return kind.split_named(split) if split else kind.default_split(kind.checked_root(root))


def check_modalities(source: str, present: Sequence[str], wanted: Iterable[str]) -> None:
    if absent := [name for name in wanted if camera_of(name) not in present]:
        raise UserError(
            f"{source} has no {absent[0]} images. Use {present[0]} as the method in "
            "training, and as the --modality in scoring."
        )


def check_scorable(kind: type[PoseBuilder], finds_people: bool) -> None:
    if kind.HEAD_SIZES and finds_people:
        raise UserError(
            f"{kind.name} is scored on its own boxes: use a top-down model, and no --boxes."
        )


def prepare(builder: PoseBuilder) -> None:
    if isinstance(builder, Custom):
        check.require(builder.export(builder.root), [] if builder.is_prepared() else builder.splits)
    with (
        progress_bar(f"Building {builder.name} {builder.splits[0]}", "images") as builder.progress,
        contextlib.redirect_stdout(io.StringIO()),  # TFDS prints, and stdout is for results
    ):
        builder.download_and_prepare(wait=jax.process_count() > 1)
