"""`predict` on a video: its rate and memory, its tracks, and what smoothing does to the jitter.

uv run benchmarks/video.py clip.mp4 --checkpoint=runs/mape
"""

import argparse
import collections
import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxpose
from jaxpose.keypoints.smoothing import OneEuro


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("video")
    parser.add_argument("--checkpoint")
    parser.add_argument("--out", help="to keep the results")
    arguments, peaks = parser.parse_args(), []

    def progress(done: int, total: int) -> None:
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)

    with tempfile.TemporaryDirectory() as folder:
        started, out = time.perf_counter(), arguments.out or folder
        # Tracking never sees the smoothed joints, so one run gives both kinds.
        summary = jaxpose.predict(
            arguments.video, out, arguments.checkpoint, smooth=False, progress=progress
        )
        rate = summary["frames"] / (time.perf_counter() - started)
        entries = json.loads(Path(summary["keypoints"]).read_text())
    print(f"{rate:.1f} frames/s, with {summary['detector_runs']} runs of the detector")
    print(
        f"Peak GiB after a quarter, and at the end: {peaks[len(peaks) // 4]:.2f}, {peaks[-1]:.2f}"
    )
    tracks, jitters = collections.defaultdict(list), []
    for entry in entries:
        tracks[entry["track_id"]].append(entry)
    for track, own in tracks.items():
        print(f"Track {track}: frames {own[0]['frame']} to {own[-1]['frame']}")
        raw, smooth = np.reshape([x["keypoints"] for x in own], (len(own), -1, 3)), OneEuro()
        calm = [
            smooth(x[:, :2], entry["time"], max(entry["bbox"][2:]))
            for x, entry in zip(raw, own, strict=True)
        ]
        both = np.linalg.norm(np.diff([raw[..., :2], calm], 2, axis=1), axis=-1)
        jitters.append(both[:, raw[1:-1, :, 2] > 0.3])
    before, after = np.median(np.hstack(jitters), axis=1)
    print(f"Median second difference of a confident joint: {before:.2f} px, smoothed {after:.2f}")


if __name__ == "__main__":
    main()
