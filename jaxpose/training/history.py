"""A run's logged numbers, as `metrics.jsonl` and as TensorBoard events."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxpose.formats.files import write_atomically
from jaxpose.training.workdir import Workdir


def read_history(path: Path) -> list[dict[str, float]]:
    # Only whole lines count: a kill can cut the last one short.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class History:
    def __init__(self, workdir: Workdir, step: int) -> None:
        """Forgets what was logged after `step`, as those steps are about to be run again."""
        self._path = workdir.metrics
        kept = (row for row in read_history(self._path) if row["step"] <= step)
        write_atomically(self._path, "".join(json.dumps(row) + "\n" for row in kept))
        workdir.events.mkdir(exist_ok=True)
        self._events = workdir.events / f"events.out.tfevents.{time.time():.6f}"
        self._emit(Event(file_version="brain.Event:2"))
        self._emit(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def append(self, step: int, values: Mapping[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._emit(Event(step=step, summary=Summary(value=scalars)))

    def _emit(self, event: Event) -> None:
        event.wall_time = time.time()
        # TensorBoard's own file writer works from a thread, where a full disk goes unnoticed.
        with self._events.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
