"""Training examples for a translator: one crop of an aligned pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxpose.data.pipeline import Example
from jaxpose.formats.images import read_image, resized, resized_labels, shrunk_size
from jaxpose.formats.pairs import Pair
from jaxpose.infrared.levels import HOT
from jaxpose.modalities import INFRARED, VISIBLE


@dataclass(frozen=True, kw_only=True)
class PairExamples:
    pairs: Sequence[Pair]
    crop_size: tuple[int, int]
    longest_side: int  # as in translation
    resize: tuple[int, ...] = ()  # a height and a width for every picture, in place of that
    levels: Sequence[Path] = ()  # a level map for each pair
    hot_chance: float = 0.0  # of a crop around a person or an animal, as few crops would show one
    hot_zoom: float = 1.0  # the most that such a crop is enlarged: on a road, people are far away

    crops = 2

    def __len__(self) -> int:
        return len(self.pairs)

    def make(self, index: int, rng: np.random.Generator) -> Example:
        photograph, heat = self.pairs[index].pictures()
        crop = np.array(self.crop_size)
        size = np.array(self.resize or shrunk_size(heat.shape, self.longest_side))
        levels = read_image(self.levels[index])[..., 0] if self.levels else None
        hot = [] if levels is None else np.argwhere(levels == HOT)
        aimed = len(hot) and rng.random() < self.hot_chance
        zoom = max(*(crop / size), rng.uniform(1, self.hot_zoom) if aimed else 1)
        size = np.maximum(np.round(size * zoom).astype(int), crop)
        whole = {
            VISIBLE: resized(photograph, tuple(size)),
            INFRARED: resized(heat, tuple(size))[..., None],
        }
        if levels is not None:
            whole["levels"] = resized_labels(levels, tuple(size))
        corner = rng.integers(size - crop + 1)
        if aimed:
            spot = rng.choice(hot) * size // heat.shape
            corner = np.clip(spot - rng.integers(crop // 4, 3 * crop // 4), 0, size - crop)
        rows, columns = map(slice, corner, corner + crop)
        way = rng.choice([1, -1])
        return {name: x[rows, columns][:, ::way] for name, x in whole.items()}
