"""A data set of photographs, with an infrared-style view made of each."""

import dataclasses
import hashlib
import json
import shutil
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from datasets_tfds.builder import Completer, PoseBuilder
from jaxpose.formats.files import read_bytes, write_atomically
from jaxpose.formats.images import encode_jpeg, to_photograph
from jaxpose.formats.record import Record, Split
from jaxpose.inference.translation import SEGMENTER, open_masks, open_translator
from jaxpose.infrared import Translator, heat_levels, weights_of
from jaxpose.infrared.levels import Masks
from jaxpose.infrared.views import ViewMaker, picture_of
from jaxpose.modalities import INFRARED, VISIBLE

AUTO, LABELS = "auto", "labels"


class TranslatedBuilder(PoseBuilder, skip_registration=True):
    """Each view is kept as it is made, so that a killed build goes on from where it was."""

    def __init__(
        self,
        *,
        translator: str | Path | Translator = "heat",
        masks: str | Path = AUTO,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        named = isinstance(translator, str | Path)
        self.translator = open_translator(str(translator)) if named else translator
        self.masks, self.seed, self._open_masks = masks, seed, cache(open_masks)
        super().__init__(**kwargs)

    def usual_masks(self, root: Path | None, split: str) -> str | Path:
        """For a learned translator, which reads the masks of more than people."""
        return SEGMENTER

    @property
    def settings(self) -> dict[str, Any]:
        sources = [self._masks(self.root, split) for split in self.splits]
        optional = {
            "weights": weights_of(self.translator),
            "mask_sources": [masks.identity for masks in sources if masks],
            # What `auto` finds in a download is not known yet, but may be more than the labels.
            "labels_alone": not self.root and self.masks == LABELS,
        }
        named = {"translator": self.translator.identity, "seed": self.seed}
        return named | {name: value for name, value in optional.items() if value}

    def completer(
        self, root: Path | None, name: str, split: Split
    ) -> tuple[Completer, dict[str, Any]]:
        frames = [record[VISIBLE] for record in split.records]
        if masks := self._masks(root, name):
            masks.check([picture_of(frame.file_name, frame.image_id) for frame in frames])
            source: dict[str, Any] = {"source": masks.identity}
        else:
            # A true outline paints the answer's silhouette into the picture, so they are counted.
            outlined = sum(bool(x) for frame in frames for x in frame.people.outlines)
            guessed = sum(len(frame.people.ids) for frame in frames) - outlined
            source = {"source": LABELS, "labelled": outlined, "unlabelled": guessed}
        maker = ViewMaker(self.translator, masks, self.seed)
        return partial(_with_view, maker, self._unfinished), {"masks": source}

    def _masks(self, root: Path | None, split: str) -> Masks | None:
        source = self.masks if heat_levels(self.translator) else LABELS
        if source == AUTO:
            source = self.usual_masks(root, split) if weights_of(self.translator) else LABELS
        return None if source == LABELS else self._open_masks(source)

    @property
    def _unfinished(self) -> Path:
        """Not named by the images, so that mending a bad one loses none of the others' views."""
        build = repr((self.root and self.root.resolve(), self.splits, self.settings))
        digest = hashlib.sha256(build.encode()).hexdigest()[:16]
        return Path(self.data_dir).resolve().parents[1] / f"unfinished-{digest}"

    def _build(self, **kwargs: Any) -> None:
        super()._build(**kwargs)
        shutil.rmtree(self._unfinished, ignore_errors=True)


def _with_view(maker: ViewMaker, kept: Path, record: Record) -> Record:
    frame = record[VISIBLE]
    assert frame.path is not None
    frame = dataclasses.replace(frame, image=read_bytes(frame.path))
    labels = [frame.file_name, frame.image_id, frame.size, vars(frame.people)]
    text = json.dumps(labels, default=np.ndarray.tolist)
    path = kept / hashlib.sha256(text.encode() + frame.image).hexdigest()
    if not path.exists():
        photograph = to_photograph(frame.pixels())
        people = maker.people(photograph, picture_of(frame.file_name, frame.image_id), frame.people)
        write_atomically(path, encode_jpeg(maker(photograph, people, frame.file_name)))
    return {VISIBLE: frame, INFRARED: dataclasses.replace(frame, image=path.read_bytes())}
