"""Top-down estimation: a crop for each box."""

import itertools
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxpose.inference.estimator import FEATURES_KEPT, Estimator, Found, View
from jaxpose.keypoints import geometry
from jaxpose.keypoints.suppression import pose_scores
from jaxpose.models import ops
from jaxpose.models.base import Outputs


class TopDownEstimator(Estimator):
    def find(self, views: Iterable[View]) -> list[Found]:
        preprocessing, ends, to_image = self.card.preprocessing, [0], []

        def crops() -> Iterator[tuple[np.ndarray, int]]:
            for pixels, modality, boxes in views:
                whole = np.array([[0, 0, pixels.shape[1], pixels.shape[0]]], np.float32)
                for box in whole if boxes is None else boxes:
                    transform = preprocessing.transform(box)
                    to_image.append(geometry.invert(transform))
                    crop = preprocessing.crop(pixels, transform, modality)
                    yield preprocessing.normalize(crop), self.card.row(modality)
                ends.append(len(to_image))

        located, features = self._locate(crops())
        keypoints = np.empty((len(to_image), len(self.skeleton), 3), np.float32)
        for person, transform, (joints, scores) in zip(keypoints, to_image, located, strict=False):
            person[:, :2], person[:, 2] = geometry.apply(transform, joints), scores
        return [
            Found(keypoints[a:b], pose_scores(keypoints[a:b, :, 2]), features[a:b])
            for a, b in itertools.pairwise(ends)
        ]

    def _locate(
        self, crops: Iterable[tuple[np.ndarray, int]]
    ) -> tuple[Iterator[tuple[np.ndarray, ...]], list[np.ndarray]]:
        """Each crop's joints and scores, then some for the last batch's filler; and features."""
        devices, outputs, features, size = jax.local_device_count(), [], [], 0
        for batch in itertools.batched(crops, devices * (4 if ops.on_cpu() else 64)):
            # A power of two per device. A stream's last batch keeps the size of those before it.
            size = size or devices << ((len(batch) - 1) // devices).bit_length()
            images, rows = map(list, zip(*batch, strict=True))
            located, pooled = self._launch(images, rows, size)
            outputs.append(located)
            if len(features) * size < FEATURES_KEPT:
                features.append(pooled)
            jax.block_until_ready(outputs[-2:-1])  # stay just one batch ahead of the devices
        people = (x for batch in jax.device_get(outputs) for x in zip(*batch, strict=True))
        return people, [row for batch in jax.device_get(features) for row in batch]

    def _interpret(self, outputs: Outputs, size: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        codec = self.card.codec
        heatmaps, *mirrored = codec.heatmaps(outputs.maps)
        if mirrored:
            heatmaps = (heatmaps + codec.unmirror(mirrored[0], self.skeleton.flip)) / 2
        return codec.decode(heatmaps)
