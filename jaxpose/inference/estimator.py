"""A trained model that takes images, and gives joints."""

import abc
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxpose.errors import UserError
from jaxpose.formats.images import as_pixels, read_image
from jaxpose.modalities import MODALITIES, camera_of
from jaxpose.models.base import Outputs, PoseModel
from jaxpose.models.variables import Variables, nest, rounded
from jaxpose.training.devices import compile_tuned, compute_dtype, shardings, tune_process
from jaxpose.weights.export import Weights

FEATURES_KEPT = 600  # by one call of `find`, which is enough for a picture


@dataclass(frozen=True)
class Poses:
    keypoints: np.ndarray  # [N, K, 2]: x, y in image pixels
    scores: np.ndarray  # [N, K], from 0 to 1
    modality: str

    def __len__(self) -> int:
        return len(self.keypoints)


class View(NamedTuple):
    pixels: np.ndarray
    modality: str
    boxes: np.ndarray | None  # [N, 4], for a top-down model


class Found(NamedTuple):
    """In one view."""

    keypoints: np.ndarray  # [N, K, 3]: x, y in image pixels, and a score
    scores: np.ndarray  # [N]
    features: list[np.ndarray]  # the backbone's mean output for each crop, of the first few


class Estimator(abc.ABC):
    """Runs on all local devices, in batches of a few fixed shapes so that compiling stays rare."""

    least_score = 0.0  # of a person whom a call returns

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
        # Each device runs one and the same program, so their number changes no rounding.
        per_device = jax.shard_map(
            self._predict,
            mesh=self._split.mesh,
            in_specs=(replicated.spec, self._split.spec, self._split.spec),
            out_specs=self._split.spec,
            check_vma=False,
        )
        self._compiled = compile_tuned(per_device, self._model)

    def __call__(
        self,
        image: str | os.PathLike[str] | ArrayLike,
        boxes: ArrayLike | None = None,
        modality: str = "auto",
    ) -> Poses:
        """Finds the joints of the person in each box [N, 4], given as x, y, w, h.

        Without boxes, the whole image is one person; but a bottom-up model takes none, and finds
        everyone. `auto` tries each modality that the model was trained on, and keeps the one in
        which it is surest of the joints.
        """
        if modality not in (known := ("auto", *dict.fromkeys(MODALITIES + self.card.modalities))):
            raise UserError(f"The modality is one of {', '.join(known)}, not {modality!r}.")
        if isinstance(image, str | os.PathLike):
            pixels = read_image(Path(image))
        else:
            pixels = as_pixels(np.asarray(image), "The image")
        checked = None if boxes is None else _checked_boxes(boxes)
        cameras = dict.fromkeys(map(camera_of, self.card.modalities))
        tried = [self.card.modality_for(pixels, x) for x in cameras]
        tried = tried if modality == "auto" else [modality]
        results = self.find(View(pixels, name, checked) for name in tried)
        kept = [found.keypoints[found.scores >= self.least_score] for found in results]
        best = np.argmax([keypoints[..., 2].sum() for keypoints in kept])
        return Poses(kept[best][..., :2], kept[best][..., 2], tried[best])

    def run(self, method: str, *inputs: np.ndarray) -> Any:
        """Another of the model's methods, for a picture of its insides."""
        return jax.device_get(_applied(self._model, method, self._variables, *inputs))

    @abc.abstractmethod
    def find(self, views: Iterable[View]) -> list[Found]:
        """It holds only a few views' pixels at a time."""

    @abc.abstractmethod
    def _interpret(self, outputs: Outputs, size: tuple[int, ...]) -> Any:
        """One input's result, from outputs [V, ...] for it and, in a flip test, for its mirror."""

    def _launch(self, images: list[np.ndarray], rows: list[int], size: int) -> Any:
        """Each input's result and its features, in a batch that is filled up to `size`."""
        filler = size - len(images)
        inputs = np.stack(images + images[-1:] * filler), np.array(rows + rows[-1:] * filler, "i4")
        return self._compiled(self._variables, *jax.device_put(inputs, self._split))

    def _predict(self, variables: Variables, images: jax.Array, rows: jax.Array) -> Any:
        views = jnp.stack([images, images[:, :, ::-1]] if self.flip_test else [images], axis=1)
        outputs = self._model.apply(
            nest(variables), jax.lax.collapse(views, 0, 2), rows.repeat(views.shape[1])
        )
        by_view: Any = jax.tree.map(lambda x: x.reshape(*views.shape[:2], *x.shape[1:]), outputs)
        results = jax.vmap(lambda one: self._interpret(one, images.shape[1:3]))(by_view)
        return results, by_view.features[:, 0].mean((1, 2), jnp.float32)


@partial(jax.jit, static_argnums=(0, 1))
def _applied(model: PoseModel, method: str, variables: Variables, *inputs: jax.Array) -> Any:
    return model.apply(nest(variables), *inputs, method=method)


def _checked_boxes(boxes: ArrayLike) -> np.ndarray:
    array = np.asarray(boxes, np.float32)
    if array.size and (array.ndim > 2 or array.shape[-1:] != (4,)):
        raise UserError(f"Boxes have the shape [N, 4], as x, y, w, h, not {list(array.shape)}.")
    array = array.reshape(-1, 4)
    if not np.isfinite(array).all() or (array[:, 2:] < 0).any():
        raise UserError("Boxes are x, y, w, h: finite numbers, with no negative width or height.")
    return array
