"""Training in real processes, which are stopped in every way that a run gets stopped."""

import json
import os
import resource
import signal
import sys

import pytest

from jaxpose.training.workdir import Workdir
from tests.commands import (
    assert_same_weights,
    finish,
    losses,
    run,
    start,
    train_arguments,
    wait_until,
)

STEPS = 60


@pytest.fixture(scope="module")
def arguments(coco_root):
    def arguments(workdir, **changes):
        return train_arguments(coco_root, workdir, method="mape", steps=STEPS, **changes)

    return arguments


@pytest.fixture(scope="module")
def unbroken(arguments, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    run([*arguments(workdir), f"--stop-after={STEPS - 1}"])
    return workdir


def test_a_stopped_signalled_and_killed_run_equals_an_unbroken_one(arguments, unbroken, tmp_path):
    workdir = Workdir(tmp_path)
    run([*arguments(tmp_path), "--stop-after=3"])
    assert workdir.step == 3

    for number, workers in ((signal.SIGTERM, 0), (signal.SIGINT, 1), (signal.SIGTERM, 1)):
        before = workdir.step
        process = start(arguments(tmp_path, data__workers=workers), start_new_session=True)
        wait_until(lambda before=before: len(losses(tmp_path)) > before, process)
        os.killpg(process.pid, number)  # as a terminal or a scheduler does
        assert "The same command resumes" in finish(process)[1]
        assert before < workdir.step == max(losses(tmp_path)) < STEPS - 1

    before = workdir.step
    process = start(arguments(tmp_path, checkpoint_every=2))

    def saving():
        return workdir.step > before and any(workdir.checkpoints.glob("*tmp*"))

    wait_until(saving, process)
    process.kill()
    process.communicate()
    with workdir.metrics.open("a") as file:
        file.write('{"step": 9')

    run([*arguments(tmp_path), f"--stop-after={STEPS - 1}"])
    assert_same_weights(tmp_path, unbroken)
    assert losses(tmp_path) == losses(unbroken)
    assert [json.loads(line)["step"] for line in workdir.metrics.read_text().splitlines()] == [
        *range(1, STEPS)
    ]


def test_saved_on_four_devices_resumes_on_one(arguments, unbroken, tmp_path):
    run([*arguments(tmp_path), "--stop-after=2"], devices=4)
    run([*arguments(tmp_path), "--stop-after=4"])
    assert losses(tmp_path) == pytest.approx(
        {step: losses(unbroken)[step] for step in range(1, 5)}, rel=1e-4
    )


def test_a_huge_learning_rate_stops_at_once_and_saves_nothing_bad(coco_root, tmp_path):
    flags = train_arguments(
        coco_root, tmp_path, optimizer__learning_rate=1e6, checkpoint_every=1, steps=4
    )
    _, message = run(flags, code=2)
    assert "diverged at step 1" in message
    assert Workdir(tmp_path).step is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_keeps_the_last_checkpoint(arguments, tmp_path):
    workdir = Workdir(tmp_path)
    process = start(arguments(tmp_path, checkpoint_every=5))
    wait_until(lambda: workdir.step, process)
    # Room for the log, and none for the weights.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    _, message = finish(process, code=2)
    assert "could not be written" in message
    assert "File too large" in message
    assert f"checkpoint of step {workdir.step} is kept" in message
    assert workdir.weights().variables
    assert max(losses(tmp_path)) < STEPS
