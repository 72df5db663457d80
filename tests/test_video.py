import json
from fractions import Fraction

import av
import numpy as np
import pytest

import jaxpose
from jaxpose.data.figures import render_figure
from jaxpose.errors import UserError
from jaxpose.formats.display import MovingWindow
from jaxpose.formats.video import read_video
from jaxpose.inference.loading import estimator_for
from jaxpose.inference.poses import Found
from jaxpose.inference.tracking import Tracker
from jaxpose.keypoints.smoothing import OneEuro
from jaxpose.weights.export import write_export
from tests.test_estimator import WEIGHTS

THERMAL = render_figure(1)["infrared"].pixels()[..., 0]


def write_video(path, frames, ticks, tick=Fraction(1, 1000), rotation=0, **options):
    deep = frames[0].dtype == np.uint16
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("ffv1" if deep else "libx264")
        stream.cctx.height, stream.cctx.width = frames[0].shape
        stream.cctx.pix_fmt = "gray16le" if deep else "yuv420p"
        stream.time_base = stream.cctx.time_base = tick
        stream.set_display_rotation(rotation)
        for pixels, pts in zip(frames, ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "gray16le" if deep else "gray")
            frame.pts, frame.time_base = pts, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_frames_are_upright_and_timed_at_30000_over_1001(tmp_path, turns):
    stored, tick = np.ascontiguousarray(np.rot90(THERMAL, -turns)), Fraction(1001, 30000)
    moments = [
        *read_video(write_video(tmp_path / "a.mov", [stored] * 4, range(4), tick, 90 * turns))
    ]
    assert [x.time for x in moments] == pytest.approx([i * 1001 / 30000 for i in range(4)])
    assert np.abs(moments[0].pixels[..., 0] - THERMAL.astype(int)).mean() < 5


def test_16_bits_and_uneven_times_reach_the_results_and_the_overlay(tmp_path):
    counts, ticks = THERMAL[:159, :127] + np.uint16(7900), [0, 40, 300, 333]
    path = write_video(tmp_path / "clip.MKV", [counts] * 4, ticks)
    np.testing.assert_array_equal(next(read_video(path)).pixels[..., 0], counts)
    checkpoint = write_export(WEIGHTS, tmp_path / "model")
    for _ in range(2):  # the second passes over the first one's overlay
        assert jaxpose.predict(tmp_path, tmp_path, checkpoint, boxes="whole")["frames"] == 4
    entries = json.loads((tmp_path / "keypoints.json").read_text())
    times = pytest.approx([x / 1000 for x in ticks])
    assert [x["time"] for x in entries] == times
    assert [(x["frame"], x["track_id"]) for x in entries] == [(i, 1) for i in range(4)]
    model = jaxpose.load(checkpoint, flip_test=False)
    still, (*_, tracked) = model(counts, "whole"), model.track(path, "whole")
    assert (still.modality, tracked.modality, entries[3]["modality"]) == ("infrared",) * 3
    for joints in (tracked.keypoints[0], np.reshape(entries[3]["keypoints"], (3, 3))[:, :2]):
        np.testing.assert_allclose(joints, still.keypoints[0], atol=0.01)
    shown = [*read_video(tmp_path / "clip_pose.mp4")]
    assert [x.time for x in shown] == times
    assert shown[0].pixels.std() > 40


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_cut_video_gives_its_frames_and_then_says_so(tmp_path, name):
    frames = [np.roll(THERMAL, 7 * i, 0) * np.uint8(i % 3 + 1) for i in range(60)]
    path = write_video(tmp_path / name, frames, range(0, 6000, 100), movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    read = []
    with pytest.raises(UserError, match="cut short"):
        read.extend(read_video(path))
    assert 5 < len(read) < 55


def test_the_window_moves_smoothly_but_follows_a_cut():
    window = MovingWindow()
    highs = [window.follow(np.array([0.0, 100 + 20 * (i % 2)]), i / 30)[1] for i in range(90)]
    assert np.abs(np.diff(highs)).max() < 2 and 108 < highs[-1] < 116
    assert window.follow(np.array([0.0, 40]), 3.0)[1] > 100
    assert window.follow(np.array([500.0, 600]), 3.1).tolist() == [500, 600]


def test_smoothing_calms_a_still_joint_and_keeps_up_with_a_fast_one():
    noise, times = np.random.default_rng(0).normal(0, 2, (90, 2, 2)), np.arange(90) / 30
    truth = times[:, None, None] * np.array([[0, 0], [400, 0]])
    smooth = OneEuro()
    found = np.array([smooth(x, t, 200) for x, t in zip(truth + noise, times, strict=True)])
    errors = np.linalg.norm(found - truth, axis=-1)[30:].mean(0)
    assert errors[0] < 0.45 * np.linalg.norm(noise, axis=-1).mean()
    assert errors[1] < 400 / 30 / 2  # half a frame's travel


class Stage:
    """Bright bars that walk, with a detector and a pose model that both know where they are."""

    def __init__(self, monkeypatch, **options):
        estimator = estimator_for(WEIGHTS)
        monkeypatch.setattr(estimator, "find_one", self.find)
        self.tracker = Tracker(estimator, "infrared", detector=self.detect, **options)

    def detect(self, pixels, modality):
        return np.array([[x, y, 20, 60, 0.9] for x, y in self.places]).reshape(-1, 5)

    def find(self, view):
        people = np.zeros((len(view.boxes), 3, 3))
        for person, box in zip(people, view.boxes, strict=True):
            place = min(self.places, key=lambda x: np.abs(x - box[:2]).sum(), default=box[:2] + 99)
            seen = np.abs(place - box[:2]).max() < 12
            person[:, :2] = (place if seen else box[:2]) + np.array([[10, 5], [2, 55], [18, 55]])
            person[:, 2] = 0.9 * seen
        return Found(people, people[:, 0, 2], [])

    def play(self, scenes):
        for index, self.places in enumerate(scenes):
            pixels = np.zeros((160, 320, 1), np.uint8)
            for x, y in self.places:
                pixels[y : y + 60, x : x + 20] = 200
            yield self.tracker(pixels, index / 20)


@pytest.mark.parametrize("row", [45, 21])
def test_people_who_cross_or_hide_keep_their_ids(monkeypatch, row):
    def scene(i):
        first, second = (10 + 3 * i, 20), (290 - 3 * i, row)
        return [first] if i < 8 else [second] if 60 <= i < 70 else [first, second]

    stage, rows = Stage(monkeypatch, smooth=False), {}
    for poses in stage.play(map(scene, range(95))):
        for track, joints, scores in zip(
            poses.track_ids, poses.keypoints, poses.scores, strict=True
        ):
            rows.setdefault(track, []).extend([joints[0, 1]] if scores[0] else [])
    assert {track: {x[0], x[-1]} for track, x in rows.items()} == {1: {25}, 2: {row + 5}}
    assert min(map(len, rows.values())) > 60
    assert stage.tracker.detector_runs <= 10


def test_the_detector_rests_until_something_moves(monkeypatch):
    stage = Stage(monkeypatch)
    counts = [len(poses) for poses in stage.play([[]] * 60 + [[(50, 50)]] * 60 + [[]] * 40)]
    assert (counts[59:61], counts[119], counts[-1]) == ([0, 1], 1, 0)
    assert stage.tracker.detector_runs == 3
    stage = Stage(monkeypatch, detect_every=2)
    assert (len([*stage.play([[]] * 10)]), stage.tracker.detector_runs) == (10, 5)


def test_the_number_of_people_compiles_nothing(monkeypatch):
    model, shapes = estimator_for(WEIGHTS), set()
    compiled = model._compiled
    monkeypatch.setattr(model, "_compiled", lambda *x: shapes.add(x[1].shape) or compiled(*x))
    for count in (1, 2, 5, 19):
        assert len(model(THERMAL, [[0, 0, 50, 90]] * count)) == count
    assert len(shapes) == 1
