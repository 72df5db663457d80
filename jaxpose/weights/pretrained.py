"""A checkpoint of any origin, fitted to the model that starts from it."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats.images import DARK_MEAN
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.modalities import VISIBLE
from jaxpose.models.base import PoseModel
from jaxpose.models.variables import Variables
from jaxpose.models.vitpose import ViTPose
from jaxpose.weights.card import ModelCard, fields_of
from jaxpose.weights.export import Weights, check_tensors
from jaxpose.weights.traces import known_shapes

# The fields that shape a backbone's weights. A run settles the rest for itself.
_ARCHITECTURE = (
    *("width", "stem_width", "stages", "depth", "heads", "mlp_ratio", "patch"),
    *("epsilon", "layer_scale", "class_token", "decoder", "retinex_width", "fusion"),
)
_PER_JOINT = re.compile(r"params/decoder/(output/)?(kernel|bias)|params/tilt/slopes/\w+")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    source: Path
    kind: type[PoseModel]
    architecture: dict[str, Any]  # the fields of `kind` that it settles
    found: Variables = field(repr=False)
    input_size: tuple[int, int]  # that it was trained at
    normalization: dict[str, Any] = field(default_factory=dict)  # fields of `Preprocessing`
    skeleton: Skeleton | None = None  # an encoder has none
    codec_name: str = "udp"
    softmax: bool = False
    assumed: tuple[str, ...] = ()  # which of the above the file does not state
    card: ModelCard | None = None  # of jaxpose's own weights

    @classmethod
    def of(cls, weights: Weights, source: Path) -> Self:
        card, fields = weights.card, fields_of(weights.card.model)
        return cls(
            source=source,
            kind=type(card.model),
            architecture={name: fields[name] for name in _ARCHITECTURE if name in fields},
            found=weights.variables,
            input_size=card.model.input_size,
            normalization={"mean": card.preprocessing.mean, "std": card.preprocessing.std},
            skeleton=card.skeleton,
            codec_name=card.codec_name,
            softmax=card.softmax,
            card=card,
        )

    def pose_model(self) -> Weights:
        """Another tool's pose model, just as it is."""
        if self.skeleton is None:
            raise UserError(
                f"{self.source} is an encoder with no pose head. Train a model from it first."
            )
        fields = dict(self.architecture)
        if hasattr(self.kind, "decoder_width") and "params/decoder/up_0" in self.found:
            fields["decoder_width"] = self.found["params/decoder/up_0"].shape[2]
        model = self.kind(len(self.skeleton), self.input_size, **fields)
        variables = self.variables(model, self.skeleton)
        check_tensors(variables, known_shapes(model), self.source)
        if self.assumed:
            _log.info(
                f"{self.source} does not state its {' or its '.join(self.assumed)}, so it is run "
                f"at {'x'.join(map(str, self.input_size))} with the {self.codec_name} codec. To "
                "change that, put a size such as 384x288, and udp or dark, in the file's name."
            )
        card = ModelCard.fitted(
            model,
            self.codec_name,
            # It was trained in the light, and would see nothing in a nearly black crop.
            self.normalization | {"gain_below": DARK_MEAN / 255},
            skeleton=self.skeleton,
            modalities=(VISIBLE,),
            sigma=3.0 if self.input_size[0] == 384 else 2.0,  # as in every published config
        )
        return Weights(card, variables)

    def variables(self, model: PoseModel, skeleton: Skeleton) -> Variables:
        """`model`'s backbone, and each other part that this has in the same shape."""
        expected = known_shapes(model)
        found = _with_rows(self.found, expected)
        if isinstance(model, ViTPose):
            found = self._fit_encoder(found, model)
        if not self._take_decoder(found, expected, model, skeleton):
            found, expected = (_without(x, "decoder", "tilt") for x in (found, expected))
        for part in {*model.additions, *self.kind.additions}:
            if _shapes_of(found, part) != _shapes_of(expected, part):
                if _shapes_of(found, part):
                    _log.info(f"The pretrained {part} does not fit this model, and is left out.")
                found, expected = _without(found, part), _without(expected, part)
        check_tensors(found, expected, self.source)
        return found

    def _take_decoder(
        self, found: Variables, expected: Variables, model: PoseModel, skeleton: Skeleton
    ) -> bool:
        """Whether the decoder can be used. If so, its joints are put in `skeleton`'s order."""
        if self.skeleton is None:
            return False
        order = self.skeleton.order_of(skeleton, optional=skeleton.names)
        same = order == list(range(len(self.skeleton)))
        if not same and not model.bottom_up:
            joints = len(self.skeleton)
            found |= {
                n: _taken(x, joints, order) for n, x in found.items() if _PER_JOINT.fullmatch(n)
            }
        fits = _shapes_of(found, "decoder") == _shapes_of(expected, "decoder")
        if not fits or (model.bottom_up and not same):
            _log.info("A new decoder takes the place of the pretrained one, which is another kind.")
            return False
        if new := [name for name, place in zip(skeleton.names, order, strict=True) if place < 0]:
            _log.info(f"The pretrained model lacks these joints, which start anew: {new}.")
        return True

    def _fit_encoder(self, found: Variables, model: ViTPose) -> Variables:
        own = self.architecture
        found = _without(found, *(f"block_{i}" for i in range(model.depth, own["depth"])))
        if own.get("decoder") == "simple":
            found = {name.replace("decoder/output", "decoder"): x for name, x in found.items()}
        found = found if model.class_token else _without(found, "class_token")
        if not {"params/positions", "params/patch_embedding/kernel"} <= found.keys():
            return found  # for `check_tensors` to report
        grid = [side // own["patch"] for side in self.input_size]
        first, table = np.split(found["params/positions"], [-grid[0] * grid[1]])
        # MMPose stores no row for a class token, and an encoder's row goes with its token.
        if not len(first) or not (self.skeleton or model.class_token):
            first = np.zeros_like(table[:1])
        table = _resize(table.reshape(*grid, -1), model.grid).reshape(-1, table.shape[1])
        kernel = _resize(found["params/patch_embedding/kernel"], (model.patch, model.patch))
        return found | {
            "params/positions": np.concatenate([first, table]),
            "params/patch_embedding/kernel": kernel * np.float32((own["patch"] / model.patch) ** 2),
        }


def _taken(tensor: np.ndarray, joints: int, order: list[int]) -> np.ndarray:
    """Its last axis is one or more runs of the joints. A new joint, -1, starts as their mean."""
    runs = tensor.reshape(*tensor.shape[:-1], -1, joints)
    runs = np.concatenate([runs, runs.mean(-1, keepdims=True)], axis=-1)
    return runs[..., order].reshape(*tensor.shape[:-1], -1)


def _with_rows(found: Variables, expected: Variables) -> Variables:
    """Under another count of modalities, each row of a BatchNorm starts as the first."""
    fitted = dict(found)
    for name, tensor in found.items():
        statistics = expected.get("/".join(["batch_stats", *name.split("/")[1:-1], "mean"]))
        if statistics and len(statistics) != len(tensor):
            fitted[name] = tensor[:1].repeat(len(statistics), axis=0)
    return fitted


def _without(variables: Variables, *parts: str) -> Variables:
    return {name: x for name, x in variables.items() if name.split("/")[1] not in parts}


def _shapes_of(variables: Variables, part: str) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in variables.items() if name.split("/")[1] == part}


def _resize(grid: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Over the first two axes. OpenCV's bicubic kernel is PyTorch's, and JAX's is not."""
    down, across = (
        cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_CUBIC)
        for old, new in zip(grid.shape[:2], size, strict=True)
    )
    return np.einsum("ay,bx,yx...->ab...", down, across, grid, optimize=True)
