"""Times jaxpose against PyTorch and ONNX Runtime, on the same weights, batch and cores.

    uv run --group bench benchmarks/speed.py [--json] [--only=vitpose-s/infer]

Each contestant lives in a process of its own. They take turns, so that a slow spell of the machine
slows them all, and a ratio is the median over the rounds of ours against the fastest peer.
"""

import argparse
import dataclasses
import importlib
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from contestants import Job, Run

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that a bare checkout will do

from jaxpose.training.memory import keep_freed_memory

JOBS = [
    *(Job(size, train, batch) for size in "SB" for train in (True, False) for batch in (1, 16)),
    *(Job("S", train, 4, (384, 288)) for train in (True, False)),
]
OURS = "jaxpose"
AUTOTUNED = "pytorch-autotuned"
STOCK = "pytorch-stock"  # with the C library's own allocator; the others get jaxpose's settings
CONTESTANTS = {
    OURS: ("ours", ""),
    STOCK: ("pytorch", "eager"),
    "pytorch": ("pytorch", "eager"),
    "pytorch-compiled": ("pytorch", "default"),
    AUTOTUNED: ("pytorch", "max-autotune"),
    "onnxruntime": ("onnx_runtime", ""),
}
TURN_SECONDS = 0.4
AGREEMENT = {"bfloat16": 0.05, "float32": 0.005}  # of the largest output

_run: Run  # in a contestant's process


def _call(module: str, function: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module(f"contestants.{module}"), function)(*arguments)


def _warm_up(name: str, job: Job, folder: Path) -> tuple[float, np.ndarray]:
    """Seconds spent compiling, and what the first three runs gave."""
    global _run
    module, variant = CONTESTANTS[name]
    _run = _call(module, "prepare", job, folder, variant)
    seconds, outputs = [], []
    for _ in range(3):
        started = time.perf_counter()
        outputs.append(_run())
        seconds.append(time.perf_counter() - started)
    return max(seconds[0] - seconds[-1], 0), np.stack(outputs)


def _take_turn() -> float:
    """Seconds per run."""
    started, runs = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < TURN_SECONDS:
        _run()
        runs += 1
    return elapsed / runs


def _peak_bytes(name: str) -> int:
    resident = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return _call(CONTESTANTS[name][0], "peak_device_bytes") or 1024 * int(resident[0])


def _start_process(name: str, folder: Path) -> None:
    os.dup2(2, 1)  # stdout is for the results
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # An empty cache, or compiling would seem to take no time.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder / "inductor"))
    if name != STOCK:
        keep_freed_memory()


def measure(job: Job, rounds: int) -> dict[str, Any]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def process(name: str) -> ProcessPoolExecutor:
            context = multiprocessing.get_context("spawn")
            return stack.enter_context(
                ProcessPoolExecutor(1, context, _start_process, (name, folder))
            )

        referee = process("referee")
        problem = referee.submit(_call, "ours", "write_problem", job, folder).result()
        job = dataclasses.replace(job, precision=problem["precision"])
        # On a CPU, autotuning has kernels only for frozen weights.
        for_inference = ["onnxruntime", *[AUTOTUNED] * (problem["platform"] == "cpu")]
        names = [name for name in CONTESTANTS if not (job.train and name in for_inference)]
        if not job.train:
            referee.submit(_call, "onnx_runtime", "export", folder).result()
        processes = {name: process(name) for name in names}
        warm = {
            name: processes[name].submit(_warm_up, name, job, folder).result() for name in names
        }
        errors = {name: _disagreement(warm[name][1], warm["pytorch"][1]) for name in names}
        if not all(error < AGREEMENT[job.precision] for error in errors.values()):
            sys.exit(f"{job.name}: the outputs disagree with PyTorch's: {errors}")

        rates: dict[str, list[float]] = {name: [] for name in names}
        ceilings = []
        for _ in range(rounds):
            ceilings.append(referee.submit(_call, "ours", "product_rate", job).result())
            for name in names:
                time.sleep(0.05)  # for the last contestant's threads to fall asleep
                rates[name].append(job.batch / processes[name].submit(_take_turn).result())
        peaks = {name: processes[name].submit(_peak_bytes, name).result() for name in names}

    best = max((name for name in names if name != OURS), key=lambda name: np.median(rates[name]))
    return {
        "ratio": _quartiles(np.divide(rates[OURS], rates[best])),
        "best_peer": best,
        "precision": job.precision,
        "product_gflops": _quartiles(np.divide(ceilings, 1e9)),
        "contestants": {
            name: {
                "precision": "float32" if name == "onnxruntime" else job.precision,
                "crops_per_second": _quartiles(rates[name]),
                "share_of_product_rate": np.median(np.divide(rates[name], ceilings))
                * problem["operations"],
                "peak_gib": peaks[name] / 2**30,
                "compile_seconds": warm[name][0],
                "disagreement": errors[name],
            }
            for name in names
        },
    }


def _disagreement(outputs: np.ndarray, reference: np.ndarray) -> float:
    """The worst over the last axis, whose entries differ in scale."""
    error, size = (
        np.abs(x).reshape(-1, x.shape[-1]).max(0) for x in (outputs - reference, reference)
    )
    return float((error / size).max())


def _quartiles(values: Any) -> dict[str, float]:
    return dict(
        zip(("low", "median", "high"), np.quantile(values, [0.25, 0.5, 0.75]).tolist(), strict=True)
    )


def describe(job: Job, result: dict[str, Any]) -> str:
    heading = "{median:.2f} ({low:.2f} to {high:.2f})".format(**result["ratio"])
    ceiling = f"{result['precision']} products at {result['product_gflops']['median']:.0f} GFLOP/s"
    lines = [f"{job.name}: {heading} of {result['best_peer']}; {ceiling}"]
    for name, row in result["contestants"].items():
        rate = "{median:7.1f} crops/s ({low:.1f} to {high:.1f})".format(**row["crops_per_second"])
        lines.append(
            f"  {name:18}{row['precision']:9}{rate:33}{row['share_of_product_rate']:4.0%} of that rate, "
            f"{row['peak_gib']:.2f} GiB, compiled in {row['compile_seconds']:.0f} s"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", metavar="PATTERN", help="the jobs whose names match")
    parser.add_argument("--precision", choices=["auto", *AGREEMENT], default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not (jobs := [job for job in JOBS if re.search(arguments.only, job.name)]):
        parser.error(f"the jobs are {', '.join(job.name for job in JOBS)}")
    results = {}
    for job in jobs:
        results[job.name] = measure(
            dataclasses.replace(job, precision=arguments.precision), arguments.rounds
        )
        print(
            describe(job, results[job.name]),
            file=sys.stderr if arguments.json else None,
            flush=True,
        )
    if arguments.json:
        ratios = {name: result["ratio"]["median"] for name, result in results.items()}
        print(json.dumps({"ratios": ratios, "jobs": results}))


if __name__ == "__main__":
    main()
