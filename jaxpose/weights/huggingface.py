"""Hugging Face checkpoints of ViT, MAE, DINOv2 and VitPose, as jaxpose's variables."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import huggingface_hub
import numpy as np

from jaxpose.data.preprocessing import Preprocessing
from jaxpose.errors import FetchError, UserError
from jaxpose.formats.files import read_json
from jaxpose.keypoints.skeleton import COCO, Skeleton
from jaxpose.modalities import VISIBLE
from jaxpose.models.variables import Variables, shapes
from jaxpose.models.vitpose import ViTPose
from jaxpose.weights.card import ModelCard
from jaxpose.weights.export import Weights, check_tensors, open_tensors

MODEL_TYPES = ("vit", "vit_mae", "dinov2", "vitpose")

_IN_BLOCK = {
    "layernorm_before|norm1": "attention_norm",
    "layernorm_after|norm2": "mlp_norm",
    r"attention\.attention\.query": "query",
    r"attention\.attention\.key": "key",
    r"attention\.attention\.value": "value",
    r"attention\.output\.dense": "attention_output",
    r"intermediate\.dense|mlp\.fc1": "mlp_hidden",
    r"output\.dense|mlp\.fc2": "mlp_output",
    r"layer_scale1\.lambda1": "attention_scale",
    r"layer_scale2\.lambda1": "mlp_scale",
}
_RENAMES = {
    r"(vit|dinov2|backbone)\.": "",
    r"embeddings\.patch_embeddings\.projection": "patch_embedding",
    r"embeddings\.position_embeddings": "positions",
    r"embeddings\.cls_token": "class_token",
    **{rf"encoder\.layer\.(\d+)\.(?:{old})": rf"block_\1/{new}" for old, new in _IN_BLOCK.items()},
    "layernorm": "norm",
    r"head\.deconv1\.weight": "decoder/up_0",
    r"head\.deconv2\.weight": "decoder/up_1",
    r"head\.batchnorm1": "decoder/norm_0",
    r"head\.batchnorm2": "decoder/norm_1",
    r"head\.conv": "decoder/output",
}
# Parts that served pretraining, and have no place in a pose model.
_UNUSED = re.compile(r"^(decoder|classifier)\.|pooler\.|mask_token|num_batches_tracked")

_log = logging.getLogger(__name__)


def locate(source: str) -> Path:
    """A folder as it is; else a model id on the Hugging Face Hub, fetched into its cache."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) or folder.parent.is_dir():
        raise UserError(
            f"{source}: no such folder. Give a workdir, an export or a Hugging Face id."
        )
    try:
        wanted = ["config.json", "preprocessor_config.json", "model*.safetensors"]
        return Path(huggingface_hub.snapshot_download(source, allow_patterns=wanted))
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        raise FetchError(
            f"{source} is not a folder, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name, or download its config.json and "
            "model.safetensors elsewhere and give their folder."
        ) from error


@dataclass(frozen=True)
class Pretrained:
    folder: Path
    config: dict[str, Any]

    @classmethod
    def open(cls, source: str) -> Self:
        folder = locate(source)
        if not _weight_files(folder):
            raise UserError(
                f"{folder} holds no model.safetensors. Other weight files are not read."
            )
        config = read_json(folder / "config.json")
        if (kind := config.get("model_type")) not in MODEL_TYPES:
            raise UserError(
                f"{source} is of type {kind!r}; jaxpose reads {', '.join(MODEL_TYPES)}."
            )
        return cls(folder, config)

    @property
    def is_pose_model(self) -> bool:
        return self.config["model_type"] == "vitpose"

    @property
    def _encoder(self) -> dict[str, Any]:
        return self.config["backbone_config"] if self.is_pose_model else self.config

    @property
    def architecture(self) -> dict[str, Any]:
        """The fields of `ViTPose` that the checkpoint settles. An absent one has its default."""
        encoder, dinov2 = self._encoder, self.config["model_type"] == "dinov2"
        if encoder.get("hidden_act", "gelu") != "gelu" or encoder.get("use_swiglu_ffn"):
            raise UserError(f"{self.folder}: only blocks with a plain GELU MLP can be imported.")
        width = encoder.get("hidden_size", 768)
        fields = {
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
        if self.is_pose_model:
            fields["decoder"] = (
                "simple" if self.config.get("use_simple_decoder", True) else "classic"
            )
        return fields

    @property
    def normalization(self) -> dict[str, Any]:
        """The fields of `Preprocessing` that it was trained with, where it states them."""
        path = self.folder / "preprocessor_config.json"
        stated = read_json(path) if path.exists() else {}
        return {
            name: tuple(stated[f"image_{name}"])
            for name in ("mean", "std")
            if f"image_{name}" in stated
        }

    @property
    def skeleton(self) -> Skeleton:
        labels = self.config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        names = [labels[str(index)] for index in range(len(labels))]
        if names == [f"LABEL_{index}" for index in range(len(COCO))]:
            return COCO
        return Skeleton.from_names(names, [(a, b) for a, b in self.config.get("edges", ())])

    def pose_model(self) -> Weights:
        """A VitPose checkpoint just as it is."""
        if not self.is_pose_model:
            raise UserError(
                f"{self.folder} is an encoder with no pose head. Train a model from it first."
            )
        size = _pair(self._encoder.get("image_size", (256, 192)))
        model = ViTPose(joints=len(self.skeleton), input_size=size, **self.architecture)
        card = ModelCard(
            model=model,
            skeleton=self.skeleton,
            preprocessing=Preprocessing(input_size=size, **self.normalization),
            modalities=(VISIBLE,),
        )
        return Weights(card, self.variables(model, self.skeleton))

    def variables(self, model: ViTPose, skeleton: Skeleton) -> Variables:
        """`model`'s encoder, and its decoder too if this has one of that kind for these joints."""
        own = self.architecture
        found = dict(_convert(name, tensor) for name, tensor in self._tensors().items())
        if own.get("decoder") == "simple":
            found = {name.replace("decoder/output", "decoder"): x for name, x in found.items()}
        unused = [f"params/block_{index}/" for index in range(model.depth, own["depth"])]
        unused += [] if model.class_token else ["params/class_token"]
        fresh = ["params/tilt/", "params/branch/", "batch_stats/branch/"]
        if (order := self._joint_order(model, skeleton)) is None:
            fresh += ["params/decoder/", "batch_stats/decoder/"]
        else:
            for name in found:
                if re.fullmatch(r"params/decoder/(output/)?(kernel|bias)", name):
                    found[name] = found[name][..., order]
        found = {name: x for name, x in found.items() if not name.startswith((*unused, *fresh))}

        if {"params/positions", "params/patch_embedding/kernel"} <= found.keys():
            self._fit_embeddings(found, model)
        expected = {
            name: x for name, x in shapes(model).items() if not name.startswith(tuple(fresh))
        }
        check_tensors(found, expected, self.folder)
        return found

    def _joint_order(self, model: ViTPose, skeleton: Skeleton) -> list[int] | None:
        """Where the joints are in the checkpoint's decoder, or None if that cannot be used."""
        if not self.is_pose_model:
            return None
        kind, width = self.architecture["decoder"], ViTPose.decoder_width
        if kind != model.decoder:
            cause = f"It is {kind}, and model.decoder is {model.decoder}."
        elif kind == "classic" and width != model.decoder_width:
            cause = f"It is {width} wide, and model.decoder_width is {model.decoder_width}."
        else:
            try:
                return self.skeleton.order_of(skeleton)
            except UserError as error:
                cause = str(error)
        _log.info(f"A new decoder takes the place of the pretrained one. {cause}")
        return None

    def _fit_embeddings(self, found: Variables, model: ViTPose) -> None:
        patch = self.architecture["patch"]
        size = _pair(self._encoder.get("image_size", (256, 192) if self.is_pose_model else 224))
        first, table = np.split(found["params/positions"], [1])
        table = _resize(table.reshape(size[0] // patch, size[1] // patch, -1), model.grid)
        if not (self.is_pose_model or model.class_token):
            first = np.zeros_like(first)  # it was the dropped class token's alone
        found["params/positions"] = np.concatenate([first, table.reshape(-1, first.shape[1])])
        kernel = _resize(found["params/patch_embedding/kernel"], (model.patch, model.patch))
        found["params/patch_embedding/kernel"] = kernel * np.float32((patch / model.patch) ** 2)

    def _tensors(self) -> dict[str, np.ndarray]:
        tensors = {}
        for path in _weight_files(self.folder):
            with open_tensors(path) as file:
                wanted = (name for name in file.keys() if not _UNUSED.search(name))  # noqa: SIM118
                tensors |= {name: file.get_tensor(name).astype(np.float32) for name in wanted}
        # ViTPose+ splits each MLP's output into a shared part and an expert's. COCO's is the first.
        for name in [name for name in tensors if ".experts." in name]:
            expert = tensors.pop(name)
            if (shared := name.replace("experts.0", "fc2")) != name:
                tensors[shared] = np.concatenate([tensors[shared], expert])
        return tensors


def _weight_files(folder: Path) -> list[Path]:
    whole = [*folder.glob("model.safetensors")]
    return whole or sorted(folder.glob("model-?????-of-?????.safetensors"))


def _convert(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    for old, new in _RENAMES.items():
        name = re.sub(rf"^(?:{old})", new, name)
    name, _, kind = name.partition(".")
    if tensor.ndim == 4:
        tensor = tensor.transpose(2, 3, 1, 0)
    elif name == "positions":
        tensor = tensor[0]
    elif name == "class_token":
        tensor = tensor.ravel()
    elif tensor.ndim == 2:
        tensor = tensor.T
    if kind == "weight":
        kind = "scale" if tensor.ndim == 1 else "kernel"
    if name.startswith("decoder/norm"):
        tensor = tensor[None]  # BatchNorm's one modality
    collection = "batch_stats" if kind.startswith("running_") else "params"
    path = "/".join(filter(None, [collection, name, kind.removeprefix("running_")]))
    return path, np.ascontiguousarray(tensor)


def _resize(grid: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Over the first two axes. OpenCV's bicubic kernel is PyTorch's, and JAX's is not."""
    down, across = (
        cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_CUBIC)
        for old, new in zip(grid.shape[:2], size, strict=True)
    )
    return np.einsum("ay,bx,yx...->ab...", down, across, grid, optimize=True)


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
