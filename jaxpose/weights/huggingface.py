"""Folders in Hugging Face's layout: `transformers`' ViT, MAE, DINOv2 and VitPose, and timm's."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import huggingface_hub

from jaxpose.errors import FetchError, UserError
from jaxpose.formats.files import read_json
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.models.vitpose import ViTPose
from jaxpose.weights.export import read_tensors
from jaxpose.weights.names import Tensors, convert
from jaxpose.weights.pickled import read_pickled
from jaxpose.weights.pretrained import Pretrained
from jaxpose.weights.recognition import recognise, usual_skeleton

PICKLED_NAME = "pytorch_model.bin"
MODEL_TYPES = ("vit", "vit_mae", "dinov2", "vitpose")


def locate(source: str) -> Path:
    """A folder as it is; else a model id on the Hugging Face Hub, fetched into its cache."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) or folder.parent.is_dir():
        raise UserError(
            f"{source}: no such folder. Give a workdir, an export or a Hugging Face id."
        )
    # Asking the Hub again would cost each start a round trip, and could change the weights.
    names = ("config.json", "model.safetensors", "preprocessor_config.json")
    cached = [huggingface_hub.try_to_load_from_cache(source, name) for name in names]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    try:
        wanted = ["config.json", "preprocessor_config.json", "model*.safetensors"]
        return Path(huggingface_hub.snapshot_download(source, allow_patterns=wanted))
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        raise FetchError(
            f"{source} is not a folder, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name, or download its config.json and "
            "model.safetensors elsewhere and give their folder."
        ) from error


def read_folder(folder: Path) -> Tensors:
    files = [*folder.glob("model.safetensors")] or sorted(folder.glob("model-*-of-*.safetensors"))
    if not files and not (folder / PICKLED_NAME).exists():
        raise UserError(f"{folder} holds no model.safetensors. Give any other file by its name.")
    tensors = {name: x for file in files for name, x in read_tensors(file).items()}
    return tensors or read_pickled(folder / PICKLED_NAME)[0]


def open_folder(folder: Path) -> Pretrained:
    tensors, config = read_folder(folder), read_json(folder / "config.json")
    kind, from_timm = config.get("model_type"), config.get("pretrained_cfg")
    if kind not in MODEL_TYPES and not from_timm:
        raise UserError(
            f"{folder} is of type {kind!r}; jaxpose reads {', '.join(MODEL_TYPES)}, and timm's "
            "ResNet, HRNet and ViT."
        )
    if from_timm:
        normalization = {name: tuple(from_timm[name]) for name in ("mean", "std")}
        return dataclasses.replace(recognise(folder, tensors, {}), normalization=normalization)
    posed = kind == "vitpose"
    encoder = config["backbone_config"] if posed else config
    architecture = _encoder_fields(folder, encoder, kind == "dinov2")
    if posed:
        architecture["decoder"] = "simple" if config.get("use_simple_decoder", True) else "classic"
    return Pretrained(
        source=folder,
        kind=ViTPose,
        architecture=architecture,
        found=convert(tensors),
        input_size=_pair(encoder.get("image_size", (256, 192) if posed else 224)),
        normalization=_normalization(folder / "preprocessor_config.json"),
        skeleton=_skeleton(config) if posed else None,
    )


def _encoder_fields(folder: Path, encoder: dict[str, Any], dinov2: bool) -> dict[str, Any]:
    """A field that the config leaves out has its default in `transformers`."""
    if encoder.get("hidden_act", "gelu") != "gelu" or encoder.get("use_swiglu_ffn"):
        raise UserError(f"{folder}: only blocks with a plain GELU MLP can be imported.")
    width = encoder.get("hidden_size", 768)
    return {
        "width": width,
        "depth": encoder.get("num_hidden_layers", 12),
        "heads": encoder.get("num_attention_heads", 12),
        "mlp_ratio": encoder.get("mlp_ratio")
        or encoder.get("intermediate_size", 4 * width) / width,
        "patch": _pair(encoder.get("patch_size", 16))[0],
        "epsilon": encoder.get("layer_norm_eps", 1e-6 if dinov2 else 1e-12),
        "layer_scale": dinov2,
        # ViTPose's recipe drops the class token of ViT and MAE. DINOv2 stays as it was trained.
        "class_token": dinov2,
    }


def _normalization(path: Path) -> dict[str, Any]:
    stated = read_json(path) if path.exists() else {}
    return {
        name: tuple(stated[f"image_{name}"])
        for name in ("mean", "std")
        if f"image_{name}" in stated
    }


def _skeleton(config: dict[str, Any]) -> Skeleton:
    labels = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    names = [labels[str(index)] for index in range(len(labels))]
    if names == [f"LABEL_{index}" for index in range(len(names))]:
        return usual_skeleton(len(names))
    return Skeleton.from_names(names, [(a, b) for a, b in config.get("edges", ())])


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
