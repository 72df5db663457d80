"""A bottom-up model's maps to people, by associative embedding (Newell et al., 2017)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `optimize` only when it is used

from jaxpose.keypoints.skeleton import Skeleton

MOST_PEOPLE = 30  # in one image
LEAST_PEAK = 0.1
SAME_PERSON = 1.0  # tags nearer than this


class Evidence(NamedTuple):
    """Of one image, at its own resolution."""

    heatmaps: np.ndarray  # [K, H, W]
    tags: np.ndarray  # [K, H, W, T]: one for the image, and one for its mirror
    peaks: np.ndarray  # [K, MOST_PEOPLE]: flat indices of local maxima, or -1


def find_peaks(heatmaps: jax.Array) -> jax.Array:
    """[K, H, W] -> `Evidence.peaks`."""
    nearby = heatmaps[..., None]
    for window in ((5, 1), (1, 5)):
        nearby = nn.max_pool(nearby, window, padding="SAME")
    summits = jnp.where(heatmaps == nearby[..., 0], heatmaps, 0)
    values, places = jax.lax.top_k(summits.reshape(len(heatmaps), -1), MOST_PEOPLE)
    return jnp.where(values > LEAST_PEAK, places, -1)


def group(evidence: Evidence, skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """People [N, K, 3] as x, y and peak, and their scores [N], best first."""
    heatmaps, tags, peaks = evidence
    joints = len(heatmaps)
    values, flat_tags = heatmaps.reshape(joints, -1), tags.reshape(joints, heatmaps[0].size, -1)

    def tag_of(person: dict[int, int]) -> np.ndarray:
        return flat_tags[list(person), list(person.values())].mean(0)

    people: list[dict[int, int]] = []  # each maps joints to places
    # The head and the trunk come first, as their tags are the steadiest.
    for joint in np.argsort(skeleton.on_limbs, kind="stable").tolist():
        places = peaks[joint][peaks[joint] >= 0]
        known = np.reshape([tag_of(person) for person in people], (-1, tags.shape[-1]))
        distances = np.linalg.norm(flat_tags[joint, places, None] - known[:MOST_PEOPLE], axis=-1)
        costs = 100 * np.round(distances) - values[joint, places, None]
        owners = dict(zip(*scipy.optimize.linear_sum_assignment(costs), strict=True))
        for peak, place in enumerate(places.tolist()):
            if peak in owners and distances[peak, owners[peak]] < SAME_PERSON:
                people[owners[peak]][joint] = place
            else:
                people.append({joint: place})

    scores = np.array([values[list(p), list(p.values())].sum() / joints for p in people])
    best = np.argsort(-scores, kind="stable")[:MOST_PEOPLE]
    found = np.empty((len(best), joints, 3), np.float32)
    for keypoints, person in zip(found, (people[i] for i in best), strict=True):
        tag = tag_of(person)
        for joint in range(joints):
            if (place := person.get(joint)) is None:
                offsets = flat_tags[joint] - tag
                distances = np.sqrt(np.einsum("pt,pt->p", offsets, offsets))
                place = int((values[joint] - np.round(distances)).argmax())
            keypoints[joint] = _refined(heatmaps[joint], place)
    return found, scores[best]


def _refined(heatmap: np.ndarray, place: int) -> tuple[float, float, float]:
    """A quarter of a pixel towards the higher neighbour, and a half to the pixel's centre."""
    height, width = heatmap.shape
    y, x = divmod(place, width)
    right = heatmap[y, min(x + 1, width - 1)] > heatmap[y, max(x - 1, 0)]
    lower = heatmap[min(y + 1, height - 1), x] > heatmap[max(y - 1, 0), x]
    return x + 0.25 + 0.5 * right, y + 0.25 + 0.5 * lower, np.clip(heatmap[y, x], 0, 1)
