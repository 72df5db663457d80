"""Training in real processes, which are stopped in every way that a run gets stopped."""

import json
import os
import random
import resource
import shutil
import signal
import sys
import time

import pytest

from jaxpose.cli.main import main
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


@pytest.mark.parametrize("damage", ["cut", "changed", "emptied"])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(
    two_checkpoints, arguments, tmp_path, capsys, damage
):
    shutil.copytree(two_checkpoints, run := tmp_path / "run")
    for path in (run / "checkpoints/4/variables").rglob("d/*"):
        content = bytearray(path.read_bytes())
        # The tensors lie under the process, and the index that Orbax checks lies above it.
        if "process" in path.parent.parent.name:
            content[::500] = bytes(byte ^ 1 for byte in content[::500])
        path.write_bytes(content if damage == "changed" else content[:100])
    if damage == "emptied":
        shutil.rmtree(run / "checkpoints/4")
        (run / "checkpoints/4").mkdir()
    assert Workdir(run).weights().step == 2
    main([*arguments(run, checkpoint_every=2), "--stop-after=4"])
    assert "is damaged, so that of step 2 is used" in capsys.readouterr().err
    assert_same_weights(run, two_checkpoints)
    assert len([*(run / "damaged").iterdir()]) == 1


@pytest.fixture(scope="module")
def two_checkpoints(arguments, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("two")
    main([*arguments(workdir, checkpoint_every=2), "--stop-after=4"])
    return workdir


@pytest.mark.slow
def test_50_kills_end_in_the_weights_of_an_unbroken_run(coco_root, tmp_path):
    def command(workdir, **changes):
        fields = {"steps": 5000, "log_every": 5} | changes
        return [*train_arguments(coco_root, tmp_path / workdir, **fields), "--stop-after=1500"]

    run(command("unbroken"))
    workdir, rng, during_a_save = Workdir(tmp_path / "killed"), random.Random(0), 0
    for kill in range(50):
        before, process = workdir.step or 0, start(command("killed", checkpoint_every=3))
        if kill % 5:
            wait_until(lambda before=before: (workdir.step or 0) > before, process)
        time.sleep(rng.uniform(0, 0.4 if kill % 5 else 6))
        assert process.poll() is None, process.communicate()
        process.kill()
        process.communicate()
        during_a_save += any(workdir.checkpoints.glob("*tmp*"))
    print(f"{during_a_save} kills came during a save, and the last at step {workdir.step}.")
    assert during_a_save >= 5
    run(command("killed"))
    assert not (workdir.path / "damaged").exists()
    assert_same_weights(tmp_path / "killed", tmp_path / "unbroken")
