"""PyTorch checkpoints: against timm, and against outputs that MMPose gave."""

import collections
import copy
import json
import os
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxpose.cli.config import load_config
from jaxpose.cli.recipe import Recipe
from jaxpose.errors import UserError
from jaxpose.inference.loading import read_pretrained, read_weights
from jaxpose.keypoints.skeleton import COCO, MPII
from jaxpose.models.variables import nest, shapes
from jaxpose.weights.pickled import read_pickled

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

FIXTURES = Path(__file__).parent / "fixtures"
IMAGES = np.random.default_rng(0).standard_normal((1, 64, 32, 3), np.float32)
TENSOR = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)


def random_state(shapes):
    """With no zeros and no ones, and at a scale that lasts through a deep network."""
    rng = np.random.default_rng(0)

    def draw(name, shape):
        if len(shape) > 1:
            return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        positive = name.endswith(("weight", "running_var"))
        return rng.uniform(0.5, 1, shape) if positive else rng.normal(0, 0.2, shape)

    return {name: torch.tensor(draw(name, x), dtype=torch.float32) for name, x in shapes.items()}


def randomised(model):
    own = {name: x.shape for name, x in model.state_dict().items() if x.is_floating_point()}
    model.load_state_dict(random_state(own), strict=False)
    return model.eval().requires_grad_(False)


def outputs(model, variables):
    blank = {name: np.zeros(x.shape, x.dtype) for name, x in shapes(model).items()}
    return jax.jit(model.apply)(nest(blank | variables), IMAGES, np.zeros(1, np.int32))


def features(source, **changes):
    pretrained = read_pretrained(source)
    model = pretrained.kind(17, (64, 32), **pretrained.architecture | changes)
    return outputs(model, pretrained.variables(model, COCO)).features


def assert_close(found, expected):
    expected = np.moveaxis(np.asarray(expected), 1, -1)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def mmpose_state(name):
    return random_state(json.loads(str(np.load(FIXTURES / f"{name}.npz")["shapes"])))


@pytest.mark.usefixtures("real_data")
def test_the_published_resnet_by_id():
    reference = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().requires_grad_(False)
    assert_close(features("timm/resnet50.a1_in1k"), reference.forward_features(TENSOR))


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_imagenet_hrnet(tmp_path, whole):
    shape = copy.deepcopy(timm.models.hrnet.cfg_cls["hrnet_w32"])
    for stage in () if whole else (2, 3, 4):
        shape[f"stage{stage}"] |= {"num_modules": 1, "num_blocks": (1,) * stage}
    reference = randomised(timm.models.hrnet.HighResolutionNet(shape))
    torch.save(reference.state_dict(), tmp_path / "hrnet.pth")
    reference.incre_modules = None  # which leaves the branches as they are
    assert_close(features(tmp_path / "hrnet.pth"), reference.forward_features(TENSOR)[0])


def test_an_imagenet_vit(tmp_path):
    shape = {"embed_dim": 128, "depth": 2, "num_heads": 2, "img_size": 32}
    reference = randomised(timm.models.VisionTransformer(**shape, dynamic_img_size=True))
    torch.save({"model": reference.state_dict()}, tmp_path / "vit.pth")
    pretrained = read_pretrained(tmp_path / "vit.pth")
    model = pretrained.kind(
        17, (32, 32), class_token=True, patch_padding=0, **pretrained.architecture
    )
    blank = {name: np.zeros(x.shape, x.dtype) for name, x in shapes(model).items()}
    found = model.apply(
        nest(blank | pretrained.variables(model, COCO)), IMAGES[:, :32], np.zeros(1, int)
    )
    expected = reference.forward_features(TENSOR[:, :, :32])[:, 1:]
    np.testing.assert_allclose(found.features.reshape(expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["resnet", "hrformer", "higherhrnet"])
def test_a_pose_model_gives_what_its_own_code_gave(name, tmp_path):
    torch.save({"state_dict": mmpose_state(name)}, tmp_path / "model.pth")
    card, variables, *_ = read_weights(tmp_path / "model.pth")
    found, expected = outputs(card.model, variables), np.load(FIXTURES / f"{name}.npz")
    assert_close(found.maps, expected["maps"])
    if card.model.bottom_up:
        assert_close(np.concatenate([found.coarse_maps, found.tags], -1), expected["coarse"])


def test_both_of_vitposes_namings(tmp_path):
    own = timm.models.VisionTransformer((64, 48), embed_dim=384, depth=1, num_classes=0)
    state = {f"backbone.{name}": x for name, x in randomised(own).state_dict().items()}
    state |= random_state(
        {"head.final_layer.weight": (17, 384, 3, 3), "head.final_layer.bias": (17,)}
    )
    state["backbone.pos_embed"][:, 0] = 0

    def imported(renames, **changes):
        renamed = state | changes
        for old, new in renames.items():
            renamed = {name.replace(old, new): x for name, x in renamed.items()}
        torch.save(renamed, tmp_path / "model.pth")
        return read_weights(tmp_path / "model.pth")

    original = imported({"head.": "keypoint_head.", ".norm.": ".last_norm."})
    mmpose = imported(
        {"blocks": "layers", "embed.proj": "embed.projection", ".norm.": ".ln1.", ".norm": ".ln"}
        | {"mlp.fc1": "ffn.layers.0.0", "mlp.fc2": "ffn.layers.1"},
        **{"backbone.pos_embed": state["backbone.pos_embed"][:, 1:]},
    )
    assert original.card == mmpose.card
    assert (mmpose.card.model.input_size, mmpose.card.model.heads, mmpose.card.codec_name) == (
        (64, 48),
        12,
        "udp",
    )
    np.testing.assert_equal(original.variables, mmpose.variables)


@pytest.mark.parametrize(
    ("file", "meta", "size", "codec"),
    [
        ("model.pth", {}, (256, 192), "msra"),
        ("res50_coco_384x288_dark-33d3e5e5.pth", {}, (384, 288), "dark"),
        (
            "dark.pth",
            {"cfg": "codec = dict(type='UDPHeatmap', input_size=(\n 96, 128))"},
            (128, 96),
            "udp",
        ),
    ],
)
def test_the_size_and_codec_come_from_the_config_or_the_name(tmp_path, file, meta, size, codec):
    torch.save({"state_dict": mmpose_state("resnet"), "meta": meta}, tmp_path / file)
    card = read_weights(tmp_path / file).card
    assert (card.model.input_size, card.codec_name) == (size, codec)
    assert card.preprocessing.unbiased == (codec == "udp")


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("higherhrnet", "image_size=640, use_udp=True", "trained with udp"),
        ("resnet", "target_type='CombinedTarget'", "tags or offsets"),
    ],
)
def test_a_model_that_would_be_decoded_wrongly_is_refused(tmp_path, name, config, message):
    torch.save({"state_dict": mmpose_state(name), "meta": {"config": config}}, tmp_path / "a.pth")
    with pytest.raises(UserError, match=message):
        read_weights(tmp_path / "a.pth")


@pytest.mark.parametrize(("flags", "heads"), [([], 6), (["--config.model.name=vitpose_s"], 12)])
def test_a_named_size_settles_heads_that_the_file_cannot(tmp_path, flags, heads):
    encoder = timm.models.VisionTransformer(32, embed_dim=384, depth=1)
    torch.save(encoder.state_dict(), tmp_path / "vit.pth")
    flags = [*flags, f"--config.model.pretrained={tmp_path}/vit.pth", "--config.model.depth=1"]
    assert Recipe(load_config("mape_vit", flags)[0]).card(COCO).model.heads == heads


def test_the_authors_own_simple_baseline_reads_blue_first(tmp_path):
    state = mmpose_state("resnet")
    state |= {name: x[:16] for name, x in state.items() if "final_layer" in name}
    torch.save(state, tmp_path / "mmpose.pth")
    torch.save({name.partition(".")[2]: x for name, x in state.items()}, tmp_path / "own.pth")
    mmpose, own = (read_weights(tmp_path / f"{name}.pth") for name in ("mmpose", "own"))
    stem = "params/stem_0/conv/kernel"
    np.testing.assert_array_equal(own.variables[stem], mmpose.variables[stem][:, :, ::-1])
    assert own.card.preprocessing.mean == mmpose.card.preprocessing.mean[::-1]
    assert (own.card.skeleton, own.card.model.input_size) == (MPII, (256, 256))


@pytest.mark.parametrize("name", ["backbone.layer2.0.bn1.bias", "backbone.layer2.0.se.weight"])
def test_every_tensor_is_accounted_for(tmp_path, name):
    state = mmpose_state("resnet")
    if state.pop(name, None) is None:
        state[name] = torch.zeros(3)
    torch.save(state, tmp_path / "model.pth")
    with pytest.raises(UserError, match="missing or unknown"):
        read_weights(tmp_path / "model.pth")


class Payload:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_read_and_nothing_runs(tmp_path, zipped):
    whole = torch.arange(24.0).reshape(4, 6)
    state = collections.OrderedDict(
        view=whole.T[1:, ::2],
        half=whole.half(),
        brain=whole.bfloat16(),
        count=torch.tensor(3),
        parameter=torch.nn.Parameter(whole),
    )
    extras = {"log": np.arange(3), "payload": Payload(tmp_path / "ran"), "meta": {"epoch": 7}}
    path = tmp_path / "model.pth"
    torch.save({"state_dict": state} | extras, path, _use_new_zipfile_serialization=zipped)
    tensors, meta = read_pickled(path)
    assert {name: x.tolist() for name, x in state.items()} == {
        name: np.float32(x).tolist() for name, x in tensors.items()
    }
    assert meta == {"epoch": 7}

    for content in (path.read_bytes()[:-40], pickle.dumps(extras["payload"]), b""):
        path.write_bytes(content)
        with pytest.raises(UserError, match="not a whole PyTorch checkpoint"):
            read_weights(path)
    assert not (tmp_path / "ran").exists()
