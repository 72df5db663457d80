"""Imported checkpoints against `transformers`, which the `parity` dependency group installs."""

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxpose
from jaxpose.errors import UserError
from jaxpose.inference.loading import read_pretrained
from jaxpose.keypoints.skeleton import COCO, Skeleton
from jaxpose.models.variables import initialize, nest
from jaxpose.models.vitpose import ViTPose

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def saved(model, folder):
    """With every tensor random, BatchNorm's statistics included."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.add_(0.05 * torch.randn_like(tensor))
    model.save_pretrained(folder)
    return model.eval().requires_grad_(False)


def images(height, width):
    array = np.random.default_rng(0).standard_normal((2, height, width, 3), np.float32)
    return array, torch.from_numpy(array).permute(0, 3, 1, 2)


def outputs(model, variables, array):
    return jax.jit(model.apply)(nest(variables), array, np.zeros(len(array), np.int32))


def encode(source, array):
    pretrained = read_pretrained(source)
    fields = pretrained.architecture | {
        "class_token": True,
        "decoder": "simple",
        "patch_padding": 0,
    }
    model = ViTPose(joints=17, input_size=array.shape[1:3], **fields)
    features = outputs(
        model, initialize(model, 0, pretrained.variables(model, COCO)), array
    ).features
    return features.reshape(len(array), -1, model.width)


def vitpose(folder, simple=False, **backbone):
    encoder = transformers.VitPoseBackboneConfig(
        **SMALL, image_size=[64, 48], out_indices=[2], **backbone
    )
    config = transformers.VitPoseConfig(
        backbone_config=encoder, use_simple_decoder=simple, num_labels=17
    )
    return saved(transformers.VitPoseForPoseEstimation(config), folder)


@pytest.mark.parametrize(
    ("simple", "backbone"),
    [(False, {}), (True, {}), (False, {"num_experts": 3, "part_features": 8})],
)
def test_vitpose(tmp_path, simple, backbone):
    reference = vitpose(tmp_path, simple, **backbone)
    array, tensor = images(64, 48)
    expected = reference(tensor, dataset_index=torch.zeros(2, dtype=torch.long)).heatmaps
    card, variables, *_ = read_pretrained(tmp_path).pose_model()
    found = outputs(card.model, variables, array).maps
    np.testing.assert_allclose(found, expected.permute(0, 2, 3, 1), atol=1e-4)
    assert jaxpose.load(tmp_path)(np.zeros((50, 40), np.uint8), "whole").keypoints.shape == (
        1,
        17,
        2,
    )


def test_vit_at_another_size(tmp_path):
    config = transformers.ViTConfig(**SMALL, intermediate_size=48, image_size=32, patch_size=8)
    reference = saved(transformers.ViTForImageClassification(config), tmp_path).vit
    array, tensor = images(48, 24)
    expected = reference(tensor, interpolate_pos_encoding=True).last_hidden_state[:, 1:]
    np.testing.assert_allclose(encode(tmp_path, array), expected, atol=1e-4)


def test_mae(tmp_path):
    decoder = {
        "decoder_hidden_size": 16,
        "decoder_num_hidden_layers": 1,
        "decoder_intermediate_size": 8,
    }
    config = transformers.ViTMAEConfig(
        **SMALL, **decoder, intermediate_size=64, image_size=32, mask_ratio=0.0
    )
    reference = saved(transformers.ViTMAEForPreTraining(config), tmp_path).vit
    array, tensor = images(32, 32)
    in_order = torch.arange(4.0).expand(2, 4)
    expected = reference(tensor, noise=in_order).last_hidden_state[:, 1:]
    np.testing.assert_allclose(encode(tmp_path, array), expected, atol=1e-4)


def test_dinov2(tmp_path):
    config = transformers.Dinov2Config(**SMALL, image_size=70, patch_size=14, layerscale_value=0.5)
    reference = saved(transformers.Dinov2Model(config), tmp_path)
    array, tensor = images(56, 42)
    expected = reference(tensor).last_hidden_state[:, 1:]
    np.testing.assert_allclose(encode(tmp_path, array), expected, atol=1e-4)


@pytest.mark.usefixtures("real_data")
def test_the_published_dinov2_by_id():
    reference = transformers.AutoModel.from_pretrained("facebook/dinov2-small").requires_grad_(
        False
    )
    array, tensor = images(168, 126)
    expected = reference(tensor).last_hidden_state[:, 1:].numpy()
    found = encode("facebook/dinov2-small", array)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_a_pretrained_head_follows_the_joints_names(tmp_path):
    vitpose(tmp_path)
    pretrained = read_pretrained(tmp_path)
    card, whole, *_ = pretrained.pose_model()
    two = card.model.clone(joints=2)
    picked = pretrained.variables(two, Skeleton.from_names(["right_ankle", "nose"]))
    name = "params/decoder/output/kernel"
    np.testing.assert_array_equal(picked[name], whole[name][..., [16, 0]])
    unknown = pretrained.variables(two, Skeleton.from_names(["beak", "tail"]))
    np.testing.assert_allclose(unknown[name][..., 1], whole[name].mean(-1), atol=1e-6)


@pytest.mark.parametrize("change", ["add", "remove"])
def test_every_tensor_is_accounted_for(tmp_path, change):
    vitpose(tmp_path)
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    if change == "add":
        tensors["backbone.register_tokens"] = np.zeros(3, np.float32)
    else:
        del tensors["backbone.layernorm.bias"]
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="missing or unknown"):
        jaxpose.load(tmp_path)


def test_only_the_named_weights_are_read(tmp_path):
    vitpose(tmp_path)
    safetensors.numpy.save_file({"stray": np.zeros(1)}, tmp_path / "model_old.safetensors")
    assert jaxpose.load(tmp_path).skeleton == COCO
    with pytest.raises(UserError, match="no ViT, HRNet"):
        jaxpose.load(tmp_path / "model_old.safetensors")


def test_a_pickled_file_follows_the_config_beside_it(tmp_path):
    vitpose(tmp_path)
    expected = read_pretrained(tmp_path).pose_model()
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    torch.save(
        {name: torch.tensor(x) for name, x in tensors.items()}, tmp_path / "pytorch_model.bin"
    )
    (tmp_path / "model.safetensors").unlink()
    for source in (tmp_path, tmp_path / "pytorch_model.bin"):
        assert read_pretrained(source).pose_model().card == expected.card


def test_bfloat16_files_are_read(tmp_path):
    reference = vitpose(tmp_path / "full").bfloat16()
    reference.save_pretrained(tmp_path / "half")
    variables = read_pretrained(tmp_path / "half").pose_model().variables
    np.testing.assert_array_equal(
        variables["params/norm/bias"], reference.backbone.layernorm.bias.float()
    )
