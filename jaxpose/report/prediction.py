"""From a camera's files to `keypoints.json` and overlays."""

import collections
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.display import frame_limits
from jaxpose.formats.files import atomic_file, write_atomically
from jaxpose.formats.images import encode_png, read_image
from jaxpose.formats.instances import Instance, Instances, number_in
from jaxpose.formats.record import Id
from jaxpose.formats.results import JOINT_NAMES, PERSON
from jaxpose.inference.detector import load_detector
from jaxpose.inference.estimator import WHOLE, Estimator
from jaxpose.inference.loading import Source, load
from jaxpose.inference.poses import Poses, whole_frame
from jaxpose.inference.tracking import Tracker
from jaxpose.modalities import camera_of
from jaxpose.report.inputs import Input, is_overlay, list_inputs
from jaxpose.report.overlay import overlay

RESULTS = "keypoints.json"

_OURS = (b'[\n{"file_name": ', b"[\n]\n")


def predict(
    inputs: Source | Sequence[Source],
    out: Source,
    checkpoint: Source | None = None,
    *,
    boxes: Source | None = None,
    modality: str = "auto",
    overlays: bool = True,
    smooth: bool = True,
    detect_every: int | None = None,
    flip_test: bool | None = None,
    precision: str = "auto",
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, Any]:
    """Writes `keypoints.json` and overlays into `out`, and returns a summary.

    A damaged file is listed under `failed`, and the rest go on.
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    folder = Path(out).expanduser()
    items = list_inputs([Path(path).expanduser() for path in paths], folder)
    listed = None if boxes in (None, WHOLE) else Instances(Path(str(boxes)).expanduser())
    if listed:
        listed.check([item.picture for item in items], "Give these images' own boxes.")
    _check_outputs(folder, items if overlays else [], [*(x.path for x in items), boxes or ""])
    if detect_every is not None and detect_every < 1:
        raise UserError("The detector's interval is a number of frames, from 1.")
    model = load(checkpoint, flip_test=flip_test is not False, precision=precision)
    # In a video, smoothing does the flip test's work at half the cost.
    for_video = model if flip_test else model.without_flip_test()
    model.check_modality(modality)
    if model.card.model.bottom_up and boxes:
        raise UserError("A bottom-up model finds people by itself: leave out the boxes.")
    if not model.card.model.bottom_up and not boxes:
        load_detector()
    job = _Job(model, for_video, listed, boxes == WHOLE, modality, overlays, smooth, detect_every)
    return _write(job, items, folder / RESULTS, progress)


@dataclass
class _Job:
    model: Estimator
    for_video: Estimator
    listed: Instances | None
    whole: bool
    modality: str
    overlays: bool
    smooth: bool
    detect_every: int | None
    detector_runs: int = 0  # in videos

    def image(self, item: Input) -> Iterator[tuple[Id, Poses]]:
        pixels, modality = self.model.prepare(read_image(item.path), self.modality)
        image_id, boxes = None, WHOLE if self.whole else None
        if self.listed is not None:
            instances, image_id, _ = self.listed.entry(item.picture, pixels.shape[:2])
            boxes = _rows(instances, modality)
        poses = self.model(pixels, boxes, modality)
        if self.overlays:
            canvas = overlay(pixels, frame_limits(pixels, modality), poses, self.model.skeleton)
            write_atomically(item.overlay, encode_png(canvas))
        known = (image_id, number_in(item.picture.name), item.name)
        yield next(x for x in known if x is not None), poses

    def video(self, item: Input) -> Iterator[tuple[Id, Poses]]:
        tracker = Tracker(self.for_video, self.modality, self.smooth, self.detect_every)
        by_frame = None
        failure = None
        with _video().video_writer(item.overlay) as write:
            try:
                for index, (pixels, seconds) in enumerate(_video().read_video(item.path)):
                    boxes = whole_frame(pixels) if self.whole else None
                    if self.listed is not None:
                        by_frame = by_frame or self._by_frame(item, pixels.shape[:2])
                        boxes = _rows(by_frame[index], None)
                    poses = tracker(pixels, seconds, boxes)
                    if self.overlays:
                        skeleton = self.model.skeleton
                        write(overlay(tracker.pixels, tracker.limits, poses, skeleton), seconds)
                    yield index, poses
            except UserError as error:
                failure = error  # the frames before it are kept
        self.detector_runs += tracker.detector_runs
        if failure:
            raise failure

    def _by_frame(self, item: Input, size: tuple[int, ...]) -> dict[int | None, list[Instance]]:
        assert self.listed is not None
        by_frame = collections.defaultdict(list)
        for instance in self.listed.entry(item.picture, size).instances:
            by_frame[instance.frame].append(instance)
        if None in by_frame:
            raise UserError(f"{self.listed.path}: each box in {item.name} needs a `frame`.")
        return by_frame


def _write(
    job: _Job, items: list[Input], path: Path, progress: Callable[[int, int], None]
) -> dict[str, Any]:
    """Entries go to the file as they come, so memory does not grow with a video's length."""
    total, people, failed = sum(map(_length, items)), 0, []
    modalities: collections.Counter[str] = collections.Counter()
    started = time.perf_counter()
    with atomic_file(path) as file:
        file.write(b"[")
        for item in items:
            try:
                for image_id, poses in job.video(item) if item.is_video else job.image(item):
                    for entry in _entries(item.name, image_id, poses):
                        entry |= {} if people else {JOINT_NAMES: job.model.skeleton.names}
                        file.write(b",\n"[not people :] + json.dumps(entry).encode())
                        people += 1
                    modalities[poses.modality] += 1
                    progress(modalities.total(), max(total, modalities.total()))
            except UserError as error:
                failed.append(str(error))
        if not modalities:  # which leaves any earlier results as they are
            raise UserError("\n".join(failed))
        file.write(b"\n]\n")
    return {
        "keypoints": str(path),
        "files": len(items),
        "frames": modalities.total(),
        "poses": people,
        "modalities": dict(modalities),
        "joints": list(job.model.skeleton.names),
        "seconds": round(time.perf_counter() - started, 2),
        "failed": failed,
    } | ({"detector_runs": job.detector_runs} if any(x.is_video for x in items) else {})


def _entries(name: str, image_id: Id, poses: Poses) -> Iterator[dict[str, Any]]:
    keypoints = np.dstack([poses.keypoints, poses.scores]).astype(float).round(4)
    for index in range(len(poses)):
        entry = {
            "file_name": name,
            "image_id": image_id,
            "category_id": PERSON,
            "modality": poses.modality,
            "score": float(poses.pose_scores[index]),
            "bbox": poses.boxes[index].astype(float).round(4).tolist(),
            "keypoints": keypoints[index].ravel().tolist(),
        }
        if poses.track_ids is not None:
            track_id = int(poses.track_ids[index])
            entry |= {"frame": poses.frame, "time": poses.time, "track_id": track_id}
        yield entry


def _rows(instances: Sequence[Instance], modality: str | None) -> np.ndarray:
    """Where a pair's two images share an id, each takes its own modality's boxes."""
    people = [x for x in instances if x.is_person and not x.crowd]
    cameras = (None, modality and camera_of(modality))
    own = [x for x in people if (x.modality and camera_of(x.modality)) in cameras]
    rows = [[*x.box, x.score] for x in own or people]
    return np.array(rows, np.float32).reshape(-1, 5)


def _length(item: Input) -> int:
    with contextlib.suppress(UserError):  # it is listed when its turn comes
        return _video().count_frames(item.path) if item.is_video else 1
    return 0


def _video() -> Any:
    from jaxpose.formats import video  # still images need not wait for PyAV

    return video


def _check_outputs(out: Path, items: Sequence[Input], read: Sequence[Source]) -> None:
    """Only an earlier prediction may be replaced, and only if this one does not read it."""
    taken = [x.overlay for x in items if x.overlay.exists() and not is_overlay(x.overlay)]
    if (results := out / RESULTS).exists():
        with results.open("rb") as file:
            taken += [] if file.read(20).startswith(_OURS) else [results]
    inputs = {Path(path).expanduser().resolve() for path in read}
    taken += [x for x in (results, *(item.overlay for item in items)) if x.resolve() in inputs]
    if taken:
        raise UserError(f"{taken[0]} would be overwritten. Choose another --out.")
