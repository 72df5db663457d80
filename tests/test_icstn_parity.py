"""The networks around ICSTN against PyTorch's, which the `parity` dependency group installs."""

import jax
import numpy as np
import pytest

from jaxpose.inference.detector import DETECTOR
from jaxpose.models.icstn import Generator
from jaxpose.models.variables import nest
from jaxpose.weights.detr import read_detr
from jaxpose.weights.names import convert
from jaxpose.weights.style import read_style_network
from tests.commands import REPOSITORY

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

IMAGES = np.random.default_rng(0).random((1, 64, 48, 3), np.float32)
TENSOR = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def assert_close(ours, theirs):
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_generator(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from contestants import pytorch_models

    torch.manual_seed(0)
    reference = pytorch_models.Generator(width=8, depth=2)
    variables = convert({name: x.numpy() for name, x in reference.state_dict().items()})
    assert_close(jax.jit(Generator(1, 8, 2).apply)(nest(variables), IMAGES), reference(TENSOR))


@pytest.mark.parametrize("name", ["vgg19", "resnet18"])
def test_style_networks(name, tmp_path):
    torch.manual_seed(0)
    x = (TENSOR - MEAN) / STD
    if name == "resnet18":
        reference = timm.create_model(name, features_only=True, zero_init_last=False)
        state, expected = reference.state_dict(), reference.eval()(x)
    else:
        from torchvision.models import vgg

        layers = vgg.make_layers([c if c == "M" else c // 16 for c in vgg.cfgs["E"]])
        state = layers.state_dict(prefix="features.") | {"classifier.0.bias": torch.zeros(2)}
        expected = [layers[: end + 1](x) for end in (1, 6, 11, 20, 29)]
    torch.save(state, tmp_path / "weights.pth")
    network, variables = read_style_network(str(tmp_path / "weights.pth"))
    for ours, theirs in zip(jax.jit(network.apply)(nest(variables), IMAGES), expected, strict=True):
        assert_close(ours, theirs.permute(0, 2, 3, 1))


@pytest.mark.slow
def test_detr():
    from transformers import DetrForObjectDetection

    expected = DetrForObjectDetection.from_pretrained(DETECTOR).eval()(TENSOR)
    model, variables = read_detr(DETECTOR)
    logits, boxes = jax.jit(model.apply)(nest(variables), IMAGES)
    assert_close(logits, expected.logits)
    assert_close(boxes, expected.pred_boxes)
