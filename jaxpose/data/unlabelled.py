"""Training examples for MHFCL's first phase: dark crops, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxpose.data.pipeline import Example, Examples
from jaxpose.formats.images import read_image
from jaxpose.modalities import DARK


@dataclass(frozen=True, kw_only=True)
class DarkCrops:
    """Some people of the training split, and some dark photographs."""

    people: Examples
    photographs: Sequence[Path]

    crops = 1

    def __len__(self) -> int:
        return len(self.people) + len(self.photographs)

    def make(self, index: int, rng: np.random.Generator) -> Example:
        if index < len(self.people):
            return {"images": self.people.make(index, rng)["images"]}
        pixels, steps = (
            read_image(self.photographs[index - len(self.people)]),
            self.people.preprocessing,
        )
        image, crop = np.array(pixels.shape[1::-1]), np.array(steps.input_size[::-1])
        size = crop * (image / crop).min() * rng.uniform(0.5, 1) / steps.padding
        centre = image / 2 + (image - steps.padding * size) * rng.uniform(-0.5, 0.5, 2)
        transform = steps.transform(np.append(centre - size / 2, size), mirror=rng.random() < 0.5)
        return {"images": steps.normalize(steps.crop(pixels, transform, DARK))[None]}
