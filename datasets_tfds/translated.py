"""A data set of photographs, with an infrared-style view made of each."""

import dataclasses
import zlib
from typing import Any

import numpy as np

from datasets_tfds.builder import PoseBuilder
from jaxpose.formats.files import read_bytes
from jaxpose.formats.images import encode_jpeg, to_unit_range
from jaxpose.formats.record import Record, Split
from jaxpose.infrared import Translator, translator_named
from jaxpose.modalities import INFRARED, VISIBLE


class TranslatedBuilder(PoseBuilder, skip_registration=True):
    def __init__(
        self, *, translator: str | Translator = "heat", seed: int = 0, **kwargs: Any
    ) -> None:
        self.translator = (
            translator_named(translator) if isinstance(translator, str) else translator
        )
        self.seed = seed
        super().__init__(**kwargs)

    @property
    def settings(self) -> dict[str, Any]:
        return {"translator": self.translator.identity, "seed": self.seed}

    def describe(self, split: Split) -> dict[str, Any]:
        # A true outline paints the answer's silhouette into the picture, so its share is on record.
        people = [record[VISIBLE].people for record in split.records]
        outlined = sum(bool(outline) for x in people for outline in x.outlines)
        return {
            "masks": {
                "labelled": outlined,
                "unlabelled": sum(len(x.ids) for x in people) - outlined,
            }
        }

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
