"""One module per library.

Each has `prepare(job, folder, variant)`, which returns a `Run`; `fetch`, which turns what a run
left on the device into a NumPy array; and `peak_device_bytes`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

type Run = Callable[[], Any]
"""Does the job once, to its end. Gives maps [N, h, w, K], or the loss and gradient's norm."""

MODELS = {
    "vitpose-s": "vitpose_s",
    "vitpose-b": "vitpose_b",
    "resnet-50": "simplebaseline_r50",
    "hrnet-w32": "hrnet_w32",
}
MHFCL = "mhfcl"  # trained as in its last phase
RETINEX_WEIGHT = 0.1
GENERATOR = "generator"  # ICSTN's CSTM, trained on the squared error
JOINTS = 17
LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class Job:
    model: str  # a key of `MODELS`, `MHFCL` or `GENERATOR`
    train: bool
    batch: int
    input_size: tuple[int, int] = (256, 192)
    precision: str = "bfloat16"

    @property
    def name(self) -> str:
        crop = "" if self.input_size == (256, 192) else "-{}x{}".format(*self.input_size)
        return f"{self.model}/{'train' if self.train else 'infer'}-{self.batch}{crop}"
