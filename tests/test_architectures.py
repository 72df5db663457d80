import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxpose.cli.config import load_config
from jaxpose.cli.main import main
from jaxpose.cli.recipe import Recipe
from jaxpose.keypoints.skeleton import COCO
from jaxpose.models.registry import ARCHITECTURES, name_of
from jaxpose.models.variables import count_parameters, nest, shapes
from jaxpose.weights.card import ModelCard
from jaxpose.weights.export import Weights
from jaxpose.weights.pretrained import Pretrained
from tests import tiny
from tests.commands import REPOSITORY

FAMILIES = ["resnet", "hrnet", "infpose", "fepose"]
FAMILIES += [pytest.param(x, marks=pytest.mark.slow) for x in ("hrformer", "higherhrnet")]


def small_card(family, *flags):
    config, _ = load_config(f"mape_{family}:small", ["--config.crop.size=(32,32)", *flags])
    return Recipe(config).card(COCO)


def test_parameter_counts_are_the_published_ones(capsys):
    main(["models", "--json"])
    listed = json.loads(capsys.readouterr().out)
    assert {name: x["parameters"] for name, x in listed.items() if not x["reconstruction"]} == {
        "simplebaseline_r50": 33_999_697,
        "simplebaseline_r101": 52_991_825,
        "hrnet_w32": 28_536_113,
        "hrnet_w48": 63_595_745,
        "higherhrnet_w32": 28_645_331,
        "higherhrnet_w48": 63_827_139,
        "hrformer_b": 43_211_777,
        "vitpose_s": 24_290_577,
        "vitpose_b": 89_994_513,
        "vitpose_b_simple": 85_912_337,
        "vitpose_l": 308_544_785,
        "vitpose_h": 637_208_849,
        "vpe": 82_906_641,
        "mhfcl": 82_906_641 + 290_501 + 3_360_198,
    }


@pytest.mark.parametrize(
    ("name", "shallow", "wrapped", "added"),
    [
        ("simplebaseline_r50", {"stages": (3, 1, 1, 1)}, {}, 2_944),
        ("hrnet_w32", {"stages": (1, 1, 1), "depth": 1}, {}, 3_840),
        ("hrformer_b", {"stages": (1, 1, 1), "depth": 1}, {}, 2_304),
        ("vitpose_b", {"depth": 1}, {"branch_width": 64}, 3_475_392),
    ],
)
def test_what_msbn_adds(name, shallow, wrapped, added):
    plain = ARCHITECTURES[name](joints=17, **shallow)
    assert count_parameters(plain.clone(modalities=2, **wrapped)) - count_parameters(plain) == added


@pytest.mark.parametrize("family", FAMILIES)
def test_wrapping_in_msbn_leaves_the_output_unchanged(family):
    plain, wrapped = small_card(family, "--config.method=visible"), small_card(family)
    assert ModelCard.from_json(json.loads(json.dumps(wrapped.to_json()))) == wrapped
    variables = tiny.random_variables(plain.model)
    given = Pretrained.of(Weights(plain, variables), Path()).variables(wrapped.model, COCO)
    # A ViT's branch is new, and ends in zeros.
    fresh = {name: np.zeros(x.shape, x.dtype) for name, x in shapes(wrapped.model).items()}
    images = np.random.default_rng(0).standard_normal((2, 32, 32, 3), np.float32)
    modality, apply = np.array([0, 1]), jax.jit(wrapped.model.apply)
    found = apply(nest(fresh | given), images, modality).maps
    expected = jax.jit(plain.model.apply)(nest(variables), images, modality).maps
    assert found.shape == (2, *plain.model.heatmap_size, 17)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())

    trained = nest(tiny.random_variables(wrapped.model))
    by_row = [apply(trained, images, rows).maps for rows in (modality, 0 * modality)]
    assert np.not_equal(*by_row).any((1, 2, 3)).tolist() == [False, True]


@pytest.mark.parametrize("flag", ["--config.method=lupi", "--config.msbn.scope=all"])
def test_every_batch_norm_can_be_split(flag):
    def rows(*flags):
        variables = shapes(small_card("resnet", *flags).model)
        return {len(x) for name, x in variables.items() if name.startswith("batch_stats/")}

    assert (rows(flag), rows(), rows("--config.msbn.enabled=false")) == ({2}, {1, 2}, {1})


def test_a_changed_shape_is_named_as_such():
    assert name_of(ARCHITECTURES["hrnet_w48"](joints=3)) == "hrnet_w48"
    assert name_of(ARCHITECTURES["vitpose_s"](joints=3, depth=4)) == "vitpose_s depth=4"


def test_every_config_in_the_manual_loads():
    text = (REPOSITORY / "docs" / "papers.md").read_text()
    commands = re.findall(r"`(mape_[\w:,]+)((?: --config[^ `]+)*)`", text)
    assert len(commands) > 15
    for name, flags in commands:
        Recipe(load_config(name, flags.split())[0])


@pytest.mark.slow
def test_the_manuals_new_backbone(tmp_path):
    text = (REPOSITORY / "docs" / "models.md").read_text()
    file, line = re.findall(r"```python\n(.*?)```", text, re.S)
    (command,) = re.findall(r"^jaxpose (train .*plain_net.*)", text.replace("\\\n", ""), re.M)
    for folder in ("jaxpose", "datasets_tfds", "configs"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    (tmp_path / "jaxpose/models/plain_net.py").write_text(file)
    registry = tmp_path / "jaxpose/models/registry.py"
    before, _, after = registry.read_text().partition("\n}\n")
    registry.write_text(f"{before}\n{line}}}\n{after}")
    script = "from jaxpose.cli.main import main; main()"
    arguments = [*command.split(), "--config.steps=2", "--workdir=run"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "run/run.json").read_text())["card"]["architecture"] == "plainnet"
    assert (tmp_path / "run/report.html").exists()
