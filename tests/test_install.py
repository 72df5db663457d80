"""The package as users get it: built, installed elsewhere, and run outside the checkout."""

import re
import shutil
import subprocess

import pytest

from tests.commands import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source, tmp_path, coco_root, rai_root, monkeypatch):
    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / ".venv"))
    target = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        call("uv", "build", "--wheel", "--out-dir=dist", REPOSITORY)
        (target,) = (tmp_path / "dist").glob("*.whl")
    call("uv", "venv", "--python", (REPOSITORY / ".python-version").read_text().strip())
    call("uv", "pip", "install", target)
    call(".venv/bin/jaxpose", "train", "--config=mape_vit:demo", "--config.steps=20")
    assert (tmp_path / "runs" / "mape_vit_demo" / "report.html").exists()

    (tmp_path / "coco").symlink_to(coco_root)
    (tmp_path / "RAI-MM").symlink_to(rai_root)
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)
    (example,) = (block for block in blocks if "tfds.data_source" in block)
    call(".venv/bin/python", "-c", f"{example}\nassert (len(coco), len(rai)) == (12, 5)")
