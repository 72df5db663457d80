"""Runs the two scripts as a user does, each time in a new process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jaxpose.cli.main import main
from jaxpose.training.history import read_history
from jaxpose.training.workdir import Workdir

REPOSITORY = Path(__file__).parents[1]
TINY = {
    "data.name": "coco_mm",
    "batch_size": 4,
    "steps": 6,
    "log_every": 1,
    "precision": "float32",
    "crop.size": "(32,24)",
    "model.width": 16,
    "model.drop_path": 0.2,
    "method": "joint",
    "model.decoder_width": 8,
    "msbn.width": 2,
    "msbn.cells": 1,
}


def train_arguments(root, workdir, **changes):
    fields = (
        TINY | {"data.root": root} | {name.replace("__", "."): x for name, x in changes.items()}
    )
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    return ["train", "--config=mape_vit:demo", f"--workdir={workdir}", *flags]


def start(arguments, devices=1, **options):
    command, *flags = arguments
    return subprocess.Popen(
        [sys.executable, REPOSITORY / f"{command}.py", *flags],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=1200)
    finally:
        process.kill()
    assert process.returncode == code, err
    assert "Traceback" not in err, err
    return out, err


def run(arguments, devices=1, code=0):
    return finish(start(arguments, devices), code)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def losses(workdir):
    return {row["step"]: row["loss"] for row in read_history(workdir / "metrics.jsonl")}


def assert_same_weights(workdir, other):
    np.testing.assert_equal(
        Workdir(workdir).weights().variables, Workdir(other).weights().variables
    )


def refusal(arguments, capsys):
    """What a command that must exit with code 2 says. It runs in this process."""
    with pytest.raises(SystemExit, match="2"):
        main([*map(str, arguments)])
    return capsys.readouterr().err
