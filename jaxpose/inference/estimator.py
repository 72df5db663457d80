"""A trained model that takes images and boxes, and gives joints."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxpose.errors import UserError
from jaxpose.formats.images import as_pixels, read_image
from jaxpose.keypoints import geometry
from jaxpose.keypoints.udp import unmirror
from jaxpose.modalities import MODALITIES
from jaxpose.models import ops
from jaxpose.models.variables import Variables, nest, rounded
from jaxpose.training.devices import compile_tuned, compute_dtype, shardings, tune_process
from jaxpose.weights.export import Weights


@dataclass(frozen=True)
class Poses:
    keypoints: np.ndarray  # [N, K, 2]: x, y in image pixels
    scores: np.ndarray  # [N, K], from 0 to 1
    modality: str

    def __len__(self) -> int:
        return len(self.keypoints)


class Crop(NamedTuple):
    pixels: np.ndarray  # [h, w, 3], normalised
    row: int  # of MSBN
    to_image: np.ndarray  # [2, 3]


class Estimator:
    """Runs on all local devices, in batches of a few fixed sizes so that compiling stays rare."""

    def __init__(
        self, weights: Weights, *, flip_test: bool = True, precision: str = "auto"
    ) -> None:
        tune_process()
        self.card, self.skeleton = weights.card, weights.card.skeleton
        self.flip_test = flip_test and self.skeleton.can_mirror
        dtype = compute_dtype(precision)
        self._model = self.card.model.clone(dtype=dtype)
        replicated, self._split = shardings(jax.local_devices())
        self._variables = jax.device_put(rounded(weights.variables, dtype), replicated)
        self._compiled = compile_tuned(self._predict)
        self._largest_batch = jax.local_device_count() * (4 if ops.on_cpu() else 64)

    def __call__(
        self,
        image: str | os.PathLike[str] | ArrayLike,
        boxes: ArrayLike | None = None,
        modality: str = "auto",
    ) -> Poses:
        """Finds the joints of the person in each box [N, 4], given as x, y, w, h.

        Without boxes, the whole image is one person. `auto` tries each modality that the model was
        trained on, and keeps the one in which it is surest of the joints.
        """
        if modality not in ("auto", *MODALITIES):
            raise UserError(f"The modality is auto, {' or '.join(MODALITIES)}, not {modality!r}.")
        if isinstance(image, str | os.PathLike):
            pixels = read_image(Path(image))
        else:
            pixels = as_pixels(np.asarray(image), "The image")
        boxes = _checked_boxes(boxes, pixels)
        tried = self.card.modalities if modality == "auto" else (modality,)
        found = self.locate(crop for name in tried for crop in self.crops(pixels, boxes, name))
        keypoints, scores = (x.reshape(len(tried), len(boxes), *x.shape[1:]) for x in found)
        best = scores.sum((1, 2)).argmax()
        return Poses(keypoints[best], scores[best], tried[best])

    def crops(self, pixels: np.ndarray, boxes: np.ndarray, modality: str) -> Iterable[Crop]:
        preprocessing = self.card.preprocessing
        for box in boxes:
            transform = preprocessing.transform(box)
            crop = preprocessing.normalize(preprocessing.crop(pixels, transform, modality))
            yield Crop(crop, self.card.row(modality), geometry.invert(transform))

    def locate(self, crops: Iterable[Crop]) -> tuple[np.ndarray, np.ndarray]:
        """Joints [N, K, 2] in their images' pixels, and scores [N, K], for any number of crops."""
        outputs, transforms, size = [], [], 0
        for batch in itertools.batched(crops, self._largest_batch):
            # A stream's last batch keeps the size of those before it.
            size = size or self._padded_size(len(batch))
            outputs.append(self._launch(batch + batch[-1:] * (size - len(batch))))
            transforms += [crop.to_image for crop in batch]
            jax.block_until_ready(outputs[-2:-1])  # stay just one batch ahead of the devices
        if not outputs:
            empty = np.zeros((0, len(self.skeleton), 2), np.float32)
            return empty, empty[..., 0]
        joints, scores = (np.concatenate(x) for x in zip(*jax.device_get(outputs), strict=True))
        placed = [geometry.apply(*pair) for pair in zip(transforms, joints, strict=False)]
        return np.array(placed, np.float32), scores[: len(placed)]

    def _padded_size(self, count: int) -> int:
        devices = jax.local_device_count()
        return devices << ((count - 1) // devices).bit_length()

    def _launch(self, batch: Sequence[Crop]) -> tuple[jax.Array, jax.Array]:
        inputs = (
            np.stack([crop.pixels for crop in batch]),
            np.array([crop.row for crop in batch], np.int32),
        )
        return self._compiled(self._variables, *jax.device_put(inputs, self._split))

    def _predict(
        self, variables: Variables, crops: jax.Array, rows: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        views = jnp.stack([crops, crops[:, :, ::-1]] if self.flip_test else [crops], axis=1)
        outputs: Any = self._model.apply(
            nest(variables), jax.lax.collapse(views, 0, 2), rows.repeat(views.shape[1])
        )
        codec = self.card.codec
        heatmaps = jax.vmap(codec.heatmaps)(outputs.maps)
        if self.flip_test:
            pairs = heatmaps.reshape(len(crops), 2, *heatmaps.shape[1:])
            heatmaps = (pairs[:, 0] + unmirror(pairs[:, 1], self.skeleton.flip)) / 2
        return jax.vmap(codec.decode)(heatmaps)


def _checked_boxes(boxes: ArrayLike | None, pixels: np.ndarray) -> np.ndarray:
    if boxes is None:
        return np.array([[0, 0, pixels.shape[1], pixels.shape[0]]], np.float32)
    array = np.asarray(boxes, np.float32)
    if array.size and (array.ndim > 2 or array.shape[-1:] != (4,)):
        raise UserError(f"Boxes have the shape [N, 4], as x, y, w, h, not {list(array.shape)}.")
    array = array.reshape(-1, 4)
    if not np.isfinite(array).all() or (array[:, 2:] < 0).any():
        raise UserError("Boxes are x, y, w, h: finite numbers, with no negative width or height.")
    return array
