import json

import jax
import numpy as np
import pytest

import jaxpose
from jaxpose.cli.config import load_config
from jaxpose.cli.main import main
from jaxpose.cli.mhfcl_phases import _steps
from jaxpose.cli.recipe import Recipe
from jaxpose.formats.files import write_atomically
from jaxpose.formats.images import encode_png
from jaxpose.keypoints.skeleton import COCO
from jaxpose.methods.losses import POSE_LOSSES
from jaxpose.methods.mhfcl import retinex_losses
from jaxpose.models.mhfcl import Mhfcl
from jaxpose.models.variables import nest, shapes, within
from jaxpose.training.workdir import Workdir
from tests import samples, tiny
from tests.commands import assert_same_weights, refusal, train_arguments


def test_each_part_has_the_specified_count():
    weights = within("params", shapes(Mhfcl(17)))
    counts = [sum(x.size for x in within(part, weights).values()) for part in ("retinex", "fusion")]
    assert counts == [290_501, 3_360_198]


def test_the_losses_by_hand():
    layers = np.zeros((1, 2, 2, 4), np.float32)
    layers[..., :3] = 0.5, 0.3, 0.2
    layers[0, :, 1, :3] += 0.1  # an edge of 0.1 in grey, between the columns
    layers[0, :, :, 3] = [[0.2, 0.6], [0.4, 0.8]]
    losses = retinex_losses(np.zeros((1, 2, 2, 3), np.float32), layers)
    assert losses["recon"] == pytest.approx((0.6 * 1.0 + 1.4 * 1.3) / 12)
    # Down, the light steps by 0.2 where there is no edge. Across, it steps by 0.4 at an edge that
    # fills two of the nine cells around it.
    assert losses["smooth"] == pytest.approx(0.2 + 0.4 * np.exp(-10 * 0.2 / 9))
    assert losses["const"] == pytest.approx(0.2**2 + 0.3**2 + 0.1**2)
    assert losses["anchor"] == pytest.approx(0.5)
    errors = POSE_LOSSES["summed_error"].per_joint(np.full((64, 48, 2), 0.5), np.zeros((64, 48, 2)))
    assert errors.tolist() == [768, 768]


@pytest.mark.parametrize("fusion", ["residual", "printed"])
def test_it_equals_a_pytorch_model_written_apart(fusion):
    torch = pytest.importorskip("torch")
    from contestants import pytorch_mhfcl, pytorch_models
    from contestants.ours import to_variables

    torch.manual_seed(0)
    theirs = pytorch_models.Mhfcl(6, width=24, depth=1, narrow=4).eval()
    theirs.fusion.residual = fusion == "residual"
    torch.nn.init.ones_(theirs.retinex.gate.bias)
    images = torch.randn(2, 3, 48, 32)
    with torch.no_grad():
        maps, layers = theirs.with_layers(images)
        losses = pytorch_mhfcl.retinex_losses(pytorch_mhfcl.pictures_of(images), layers)
    ours = Mhfcl(17, (48, 32), width=24, depth=1, retinex_width=4, fusion=fusion)
    variables = nest(to_variables({name: x.numpy() for name, x in theirs.state_dict().items()}))
    inputs = images.permute(0, 2, 3, 1).numpy()
    outputs = jax.jit(ours.apply)(variables, inputs, np.zeros(2, int))
    np.testing.assert_allclose(outputs.maps, maps, atol=1e-5)
    np.testing.assert_allclose(outputs.layers, layers.permute(0, 2, 3, 1), atol=1e-5)
    found = jax.jit(retinex_losses)(ours.pictures(inputs), outputs.layers)
    for name, loss in losses.items():
        assert found[name] == pytest.approx(loss.item(), rel=1e-3)


def test_a_new_fusion_changes_nothing():
    model = Mhfcl(3, tiny.SIZE, width=8, depth=1, heads=2, patch=8, retinex_width=2)
    variables, images = tiny.random_variables(model), np.ones((1, *tiny.SIZE, 3), np.float32)
    fresh = jax.jit(model.init)(jax.random.key(0, impl="philox4x32"), *model.example())
    (nested := nest(variables))["params"]["fusion"] = fresh["params"]["fusion"]
    apply = jax.jit(model.apply, static_argnames="method")
    both, alone = (apply(nested, images, None, method=x).maps for x in ("__call__", "estimate"))
    np.testing.assert_allclose(both, alone, atol=1e-6)


def test_the_papers_recipe():
    config, _ = load_config("mhfcl", ["--config.model.pretrained=", "--config.batch_size=12"])
    card = Recipe(config).card(COCO)
    assert card.model == Mhfcl(17, drop_path=0.3)
    assert (card.preprocessing.gain_below, card.codec_name) == (0, "udp")
    assert _steps(config, 788, 1200) == (2627, 4000, 10_000)
    for variant, kind, fusion in (
        ("vpe", "ViTPose", None),
        ("two_stage", "Mhfcl", "two_stage"),
        ("printed", "Mhfcl", "printed"),
    ):
        flags = ["--config.model.pretrained=", "--config.batch_size=4", "--config.model.depth=5"]
        model = Recipe(load_config(f"mhfcl:{variant}", flags)[0]).card(COCO).model
        assert (type(model).__name__, getattr(model, "fusion", None)) == (kind, fusion)
        assert model.depth == 5


def arguments(root, workdir, **changes):
    fields = {"method": "mhfcl", "data__name": "llip", "model__depth": 1, "rhr__width": 2}
    fields |= {"rhr__share": 0.3, "vpe__share": 0.3, "rhr__images": 2}
    command = train_arguments(root, workdir, **fields | changes)
    return [x.replace("mape_vit:", "mhfcl:") for x in command]


def changed_parts(before, after):
    changed = (x for x in before if x.startswith("params/") and (before[x] != after[x]).any())
    return {part if (part := x.split("/")[1]) in ("retinex", "fusion") else "vpe" for x in changed}


def test_llip_trains_in_phases_resumes_within_each_and_scores_by_bin(tmp_path):
    root = samples.write_llip(tmp_path / "llip")
    write_atomically(tmp_path / "lol/our485/low/1.png", encode_png(np.full((40, 60, 3), 9, "u1")))
    command = arguments(root, tmp_path / "run", data__lol_root=tmp_path / "lol")
    weights = []
    for step in range(1, 7):
        main([*command, f"--stop-after={step}"])
        weights.append(Workdir(tmp_path / "run").weights().variables)
    assert [changed_parts(*weights[i : i + 2]) for i in (0, 2, 4)] == [
        {"retinex"},
        {"vpe"},
        {"retinex", "vpe", "fusion"},
    ]
    main([*command, f"--workdir={tmp_path / 'unbroken'}"])
    assert_same_weights(tmp_path / "run", tmp_path / "unbroken")

    folder = tmp_path / "run/evaluations/llip-test"
    scores = json.loads((folder / "scores.json").read_text())
    people = {name: scores[name]["people_v"] for name in ("FLL", "DLL", "CLL")}
    assert (people, "ELL" in scores) == ({"FLL": 2, "DLL": 2, "CLL": 2}, False)
    assert scores["MPJPE"] == pytest.approx(np.mean([scores[name]["MPJPE"] for name in people]))
    assert {path.stem for path in folder.glob("*.png")} == {"brightness", "retinex", "spectrum"}
    assert "Frequency spectra" in (tmp_path / "run/report.html").read_text()
    assert (
        jaxpose.load(tmp_path / "run")(root / "images/test/walk_0/0000.png", "whole").modality
        == "dark"
    )


@pytest.mark.slow
def test_two_stages_freeze_the_first(coco_root, tmp_path):
    command = arguments(coco_root, tmp_path, method="two_stage", data__name="coco_mm")
    main([*command, "--stop-after=2"])
    before = Workdir(tmp_path).weights().variables
    main(command)
    assert changed_parts(before, Workdir(tmp_path).weights().variables) == {"vpe"}
    assert not within("params/fusion", before)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rhr__share": 0.7}, "must leave a share"),
        ({"data__lol_root": "nowhere"}, "is not LOL's folder"),
        ({"dark_view": True}, "dark_view needs"),
        ({"model__name": "hrnet_w32"}, "is a ViTPose, not a HRNet"),
    ],
)
def test_bad_configs_are_refused(coco_root, tmp_path, capsys, changes, cause):
    assert cause in refusal(arguments(coco_root, tmp_path, data__name="coco_mm", **changes), capsys)
