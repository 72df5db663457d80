"""DETR on a whole frame: the things in it, and the people among them."""

import functools
import threading
from collections.abc import Callable

import cv2
import numpy as np

from jaxpose.data.preprocessing import Preprocessing
from jaxpose.errors import FetchError
from jaxpose.formats.display import displayed, frame_limits
from jaxpose.formats.images import resized, resized_levels
from jaxpose.formats.results import PERSON
from jaxpose.modalities import INFRARED
from jaxpose.training.devices import compile_inference
from jaxpose.weights.detr import read_detr

DETECTOR = "facebook/detr-resnet-50"
LEAST_PERSON_SCORE = 0.7
_DIM = 0.2  # a mean under which brightening brings out the noise
# Images are brought to about this area, and to sides of whole steps, so that few shapes compile.
_PIXELS, _STEP, _LONGEST = 512 * 640, 128, 1280

_LOADING = threading.Lock()


def find_people(pixels: np.ndarray, modality: str) -> np.ndarray:
    """[H, W, 1 or 3] of any depth -> [N, 5]: x, y, w, h and a score, the surest first."""
    size = _input_size(pixels.shape[:2])
    # Shrunk before it is brightened, which averages a dark frame's noise.
    small = resized_levels(pixels, size)
    limits = frame_limits(pixels, modality)
    if modality == INFRARED:
        # DETR learnt from photographs, where people are more often dark against the light.
        picture = 1 - displayed(small, limits)
    elif small.mean() < limits[0] + _DIM * np.ptp(limits):
        picture = displayed(cv2.GaussianBlur(small, (0, 0), 1).reshape(small.shape), limits)
    else:
        picture = displayed(small, limits)
    boxes, chances = detect(picture, pixels.shape[:2])
    people = np.column_stack([boxes, chances[:, PERSON]])[np.argsort(-chances[:, PERSON])]
    return people[people[:, 4] >= LEAST_PERSON_SCORE]


def detect(image: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """RGB in [0, 1] -> boxes [Q, 4] within a frame of `size`, and chances [Q, COCO's ids]."""
    image = resized(image, input_size := _input_size(size))
    logits, shares = (
        x[0] for x in load_detector()(Preprocessing(input_size=input_size).normalize(image)[None])
    )
    odds = np.exp(logits - logits.max(1, keepdims=True))
    centres, extents = np.split(shares * np.tile(size[::-1], 2), 2, axis=1)
    return np.hstack([centres - extents / 2, extents]), odds[:, :-1] / odds.sum(1, keepdims=True)


def load_detector() -> Callable[..., tuple[np.ndarray, ...]]:
    with _LOADING:
        return _loaded()


def _input_size(size: tuple[int, ...]) -> tuple[int, int]:
    sides = np.array(size)
    steps = np.round(sides * np.sqrt(_PIXELS / sides.prod()) / _STEP).astype(int)
    height, width = np.clip(_STEP * steps, _STEP, _LONGEST).tolist()
    return height, width


@functools.cache
def _loaded() -> Callable[..., tuple[np.ndarray, ...]]:
    try:
        return compile_inference(*read_detr(DETECTOR))
    except FetchError as error:
        raise FetchError(
            f"The detector, {DETECTOR}, could not be fetched from Hugging Face. Run `hf download "
            f"{DETECTOR}` elsewhere and copy that cache (HF_HOME), or give boxes or masks of your "
            "own."
        ) from error
