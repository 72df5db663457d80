"""The demo's data: rendered figures that face the camera, by daylight and as heat."""

import cv2
import numpy as np

from jaxpose.formats.images import encode_jpeg
from jaxpose.formats.record import Frame, People, Record
from jaxpose.keypoints.skeleton import COCO
from jaxpose.modalities import INFRARED, VISIBLE

SIZE = (160, 128)
_SKIN, _SHIRT, _TROUSERS, _FACE = 1, 2, 3, 4


def render_figure(number: int) -> Record:
    """The same number always gives the same picture."""
    rng = np.random.default_rng(number)
    unit = rng.uniform(85, 110)  # about the figure's height
    joints = {name: point * unit + [SIZE[1] / 2, SIZE[0] / 2] for name, point in _pose(rng).items()}
    parts = _paint(joints, unit)

    colours = rng.uniform(30, 255, (5, 3))
    colours[_SKIN], colours[_FACE] = rng.uniform(0.5, 1) * np.array([250, 200, 165]), 20
    warmth = np.array([0, rng.uniform(210, 255), *rng.uniform(130, 200, 2), 110])[:, None]
    pictures = {
        VISIBLE: np.where(parts[..., None], colours[parts], _backdrop(3, 40, 220, rng)),
        INFRARED: np.where(parts[..., None], warmth[parts], _backdrop(1, 10, 100, rng)),
    }
    people = People(
        ids=[number],
        boxes=np.array([cv2.boundingRect(parts)], np.float32),
        keypoints=np.array([[[*joints[name], 2] for name in COCO.names]], np.float32),
        areas=np.array([np.count_nonzero(parts)], np.float32),
        crowd=np.array([False]),
    )
    record = {}
    for modality, picture in pictures.items():
        soft = cv2.GaussianBlur(picture, (0, 0), 0.6 if modality == VISIBLE else 1.0)
        image = encode_jpeg(np.clip(rng.normal(soft, 3), 0, 255).astype(np.uint8))
        record[modality] = Frame(
            image_id=number, file_name=f"{number}.jpg", people=people, image=image
        )
    return record


def _pose(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Joints in units of height, around the origin."""

    def towards(degrees: float) -> np.ndarray:  # 0 is down, and 90 the picture's right
        return np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])

    lean = rng.uniform(-12, 12)
    tilt = lean + rng.uniform(-15, 15)
    pelvis = np.array([0, 0.05])
    neck = pelvis - 0.3 * towards(lean)
    head = neck - 0.13 * towards(tilt)
    joints = {"nose": head + 0.02 * towards(tilt)}
    for side, sign in (("left", 1), ("right", -1)):
        arm, leg = sign * rng.uniform(10, 130), sign * rng.uniform(0, 40)
        shoulder = neck + 0.11 * sign * towards(lean + 90)
        hip = pelvis + 0.065 * sign * towards(lean + 90)
        elbow, knee = shoulder + 0.17 * towards(arm), hip + 0.23 * towards(leg)
        found = {
            "eye": head + 0.035 * sign * towards(tilt + 90) - 0.02 * towards(tilt),
            "ear": head + 0.08 * sign * towards(tilt + 90),
            "shoulder": shoulder,
            "elbow": elbow,
            "wrist": elbow + 0.16 * towards(arm + sign * rng.uniform(-30, 60)),
            "hip": hip,
            "knee": knee,
            "ankle": knee + 0.22 * towards(leg - sign * rng.uniform(-10, 35)),
        }
        joints |= {f"{side}_{part}": point for part, point in found.items()}
    return joints


def _paint(joints: dict[str, np.ndarray], unit: float) -> np.ndarray:
    """A map of which part covers each pixel; 0 is the backdrop."""
    parts = np.zeros(SIZE, np.uint8)
    fraction = 4  # bits of sub-pixel position
    at = {
        name: tuple(np.round(point * 2**fraction).astype(int).tolist())
        for name, point in joints.items()
    }

    def stroke(a: str, b: str, thickness: float, part: int) -> None:
        cv2.line(parts, at[a], at[b], part, max(round(thickness * unit), 1), shift=fraction)

    trunk = [at[name] for name in ("left_shoulder", "right_shoulder", "right_hip", "left_hip")]
    cv2.fillConvexPoly(parts, np.array(trunk, np.int32), _SHIRT, shift=fraction)
    stroke("nose", "nose", 0.17, _SKIN)
    stroke("left_ear", "right_ear", 0.05, _SKIN)
    stroke("left_eye", "right_eye", 0.09, _SKIN)
    for side in ("left", "right"):
        stroke(f"{side}_hip", f"{side}_knee", 0.09, _TROUSERS)
        stroke(f"{side}_knee", f"{side}_ankle", 0.065, _TROUSERS)
        stroke(f"{side}_shoulder", f"{side}_elbow", 0.07, _SHIRT)
        stroke(f"{side}_elbow", f"{side}_wrist", 0.05, _SKIN)
        stroke(f"{side}_eye", f"{side}_eye", 0.025, _FACE)
    return parts


def _backdrop(channels: int, low: float, high: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.resize(rng.uniform(low, high, (4, 3, channels)), SIZE[::-1]).reshape(*SIZE, channels)
