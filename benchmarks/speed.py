"""Times jaxpose against PyTorch and ONNX Runtime, on the same weights, batch and cores.

    uv run --group bench benchmarks/speed.py [--json] [--only=vitpose-s/infer]

Each contestant lives in a process of its own. They take turns, so that a slow spell of the machine
slows them all, and a ratio is the median over the rounds of ours against the fastest peer.
"""

import argparse
import dataclasses
import importlib
import itertools
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from contestants import GENERATOR, MHFCL, MODELS, Job, Run

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that a bare checkout will do

from jaxpose.training.memory import keep_freed_memory, release_freed_memory

OURS = "jaxpose"
AUTOTUNED = "pytorch-autotuned"
GRAPHED = "pytorch-graphed"  # with CUDA graphs
ONNX = "onnxruntime"
STOCK = "pytorch-stock"  # with the C library's own allocator; the others get jaxpose's settings
CONTESTANTS = {
    OURS: ("ours", ""),
    STOCK: ("pytorch", "eager"),
    "pytorch": ("pytorch", "eager"),
    "pytorch-compiled": ("pytorch", "default"),
    AUTOTUNED: ("pytorch", "max-autotune"),
    GRAPHED: ("pytorch", "reduce-overhead"),
    ONNX: ("onnx_runtime", ""),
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
    for index in range(3):
        started = time.perf_counter()
        outputs.append(_call(module, "fetch", _run()))
        seconds.append(time.perf_counter() - started)
        if index == 0 and name != STOCK:
            release_freed_memory()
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


class Field(NamedTuple):
    """A job's contestants, warmed up and found to agree."""

    job: Job
    operations: float  # per crop
    referee: ProcessPoolExecutor
    processes: dict[str, ProcessPoolExecutor]
    compile_seconds: dict[str, float]
    errors: dict[str, float]


def _entrants(job: Job, platform: str, referee: ProcessPoolExecutor) -> list[str]:
    absent = {STOCK} if platform != "cpu" else {GRAPHED}
    if job.train and platform == "cpu":
        absent.add(AUTOTUNED)  # there it has kernels only for frozen weights
    if job.train or not referee.submit(_call, "onnx_runtime", "runs_on", platform).result():
        absent.add(ONNX)
    return [name for name in CONTESTANTS if name not in absent]


def assemble(job: Job, stack: ExitStack, together: bool) -> Field:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def process(name: str) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return stack.enter_context(ProcessPoolExecutor(1, context, _start_process, (name, folder)))

    referee = process("referee")
    problem = referee.submit(_call, "ours", "write_problem", job, folder).result()
    referee.submit(_call, "pytorch", "write_weights", job, folder).result()
    job = dataclasses.replace(job, precision=problem["precision"])
    processes = {name: process(name) for name in _entrants(job, problem["platform"], referee)}
    if ONNX in processes:
        referee.submit(_call, "onnx_runtime", "export", job, folder).result()
    warming = {}
    for name in processes:
        warming[name] = processes[name].submit(_warm_up, name, job, folder)
        if not together:
            warming[name].result()
    outputs = {name: future.result()[1] for name, future in warming.items()}
    errors = {name: _disagreement(outputs[name], outputs["pytorch"]) for name in outputs}
    if not all(error < AGREEMENT[job.precision] for error in errors.values()):
        sys.exit(f"{job.name}: the outputs disagree with PyTorch's: {errors}")
    seconds = {name: future.result()[0] for name, future in warming.items()}
    return Field(job, problem["operations"], referee, processes, seconds, errors)


def race(field: Field, rounds: int) -> dict[str, Any]:
    job, names = field.job, list(field.processes)
    rates: dict[str, list[float]] = {name: [] for name in names}
    ceilings = []
    for _ in range(rounds):
        ceilings.append(field.referee.submit(_call, "ours", "product_rate", job).result())
        for name, process in field.processes.items():
            time.sleep(0.05)  # for the last contestant's threads to fall asleep
            rates[name].append(job.batch / process.submit(_take_turn).result())

    best = max((name for name in names if name != OURS), key=lambda name: np.median(rates[name]))
    return {
        "ratio": _quartiles(np.divide(rates[OURS], rates[best])),
        "best_peer": best,
        "precision": job.precision,
        "product_gflops": _quartiles(np.divide(ceilings, 1e9)),
        "contestants": {
            name: {
                "precision": "float32" if name == ONNX else job.precision,
                "crops_per_second": _quartiles(rates[name]),
                "share_of_product_rate": np.median(np.divide(rates[name], ceilings))
                * field.operations,
                "peak_gib": field.processes[name].submit(_peak_bytes, name).result() / 2**30,
                "compile_seconds": field.compile_seconds[name],
                "disagreement": field.errors[name],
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
            f"  {name:18}{row['precision']:9}{rate:39}"
            f"{row['share_of_product_rate']:4.0%} of that rate, "
            f"{row['peak_gib']:.2f} GiB, compiled in {row['compile_seconds']:.0f} s"
        )
    return "\n".join(lines)


def all_jobs(batch: int, precision: str) -> list[Job]:
    job = partial(Job, precision=precision)
    return [
        *(job(model, train, n) for model in MODELS for train in (True, False) for n in (1, batch)),
        *(job("vitpose-s", train, max(batch // 4, 1), (384, 288)) for train in (True, False)),
        *(job(MHFCL, train, n) for train in (True, False) for n in (1, max(batch * 3 // 8, 2))),
        *(
            job(GENERATOR, train, n, (256, 256))
            for train in (True, False)
            for n in (1, max(batch // 4, 2))
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", metavar="PATTERN", help="the jobs whose names match")
    parser.add_argument("--batch", type=int, default=16, help="the large one; 64 suits a GPU")
    parser.add_argument("--precision", choices=["auto", *AGREEMENT], default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--together",
        type=int,
        metavar="JOBS",
        help="compile all contestants of so many jobs at once, which stretches each compile time",
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    known = all_jobs(arguments.batch, arguments.precision)
    if not (jobs := [job for job in known if re.search(arguments.only, job.name)]):
        parser.error(f"the jobs are {', '.join(job.name for job in known)}")
    results, log = {}, sys.stderr if arguments.json else sys.stdout
    for group in itertools.batched(jobs, arguments.together or 1):
        with ExitStack() as stack, ThreadPoolExecutor(len(group)) as threads:
            enter = partial(assemble, stack=stack, together=bool(arguments.together))
            for field in list(threads.map(enter, group)):
                results[field.job.name] = result = race(field, arguments.rounds)
                print(describe(field.job, result), file=log, flush=True)
    if arguments.json:
        ratios = {name: result["ratio"]["median"] for name, result in results.items()}
        print(json.dumps({"ratios": ratios, "jobs": results}))


if __name__ == "__main__":
    main()
