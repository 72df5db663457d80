"""Two processes on the loopback interface against one."""

import json
import socket

import pytest

from jaxpose.training.workdir import Workdir
from tests.commands import finish, losses, run, start, train_arguments, wait_until


def start_pair(arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2"]
    return [start([*arguments, *flags, f"--host={host}"]) for host in range(2)]


@pytest.mark.slow
def test_two_hosts_train_like_one_and_resume_after_a_kill(coco_root, tmp_path):
    def arguments(name, **changes):
        return train_arguments(coco_root, tmp_path / name, method="mape", steps=40, **changes)

    run(arguments("one"))
    leader, other = start_pair(arguments("two", checkpoint_every=3))
    wait_until(lambda: Workdir(tmp_path / "two").step, leader)
    other.kill()
    other.communicate()
    leader.communicate(timeout=300)
    assert leader.returncode != 0
    assert Workdir(tmp_path / "two").step < 40

    messages = [finish(process)[1] for process in start_pair(arguments("two"))]
    assert "Resuming from step" in messages[0]
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), rel=2e-3)
    one, two = (
        json.loads(
            (tmp_path / name / "evaluations" / "coco_mm-validation" / "scores.json").read_text()
        )
        for name in ("one", "two")
    )
    assert two["people_v"] == 5
    assert two["mmAP"] == pytest.approx(one["mmAP"], abs=1)
