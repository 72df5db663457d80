"""Tells which model a bare state dictionary holds, from its tensors and what is stored with it."""

import math
import re
from pathlib import Path
from typing import Any

from jaxpose.data.preprocessing import Preprocessing
from jaxpose.errors import UserError
from jaxpose.keypoints.skeleton import COCO, MPII, Skeleton
from jaxpose.models.base import PoseModel
from jaxpose.models.higherhrnet import HigherHRNet
from jaxpose.models.hrformer import HRFormer
from jaxpose.models.hrnet import HRNet
from jaxpose.models.resnet import SimpleBaseline
from jaxpose.models.variables import Variables, within
from jaxpose.models.vitpose import SIZES, ViTPose
from jaxpose.weights.names import Tensors, convert
from jaxpose.weights.pretrained import Pretrained

_HEADS = {size["width"]: size["heads"] for size in SIZES.values()}
# How MMPose's configs, old and new, spell each codec, and heads that give more than heatmaps.
_CODECS = {"udp": r"UDPHeatmap|use_udp=True", "dark": r"unbiased(_encoding)?=True"}
_OTHER_HEADS = r"AESimpleHead|AssociativeEmbeddingHead|CombinedTarget|heatmap_type='combined'"


def recognise(source: Path, tensors: Tensors, meta: dict[str, Any]) -> Pretrained:
    """`meta` is what MMPose stores beside the tensors."""
    found = convert(tensors)
    try:
        kind, fields = _architecture(within("params", found))
    except KeyError as error:
        raise UserError(
            f"{source} lacks {error}, so it is no ViT, HRNet, HigherHRNet, HRFormer or ResNet of "
            f"bottlenecks. Its tensors start with {[*tensors][:3]}."
        ) from error
    output = found.get("params/decoder/output/bias")
    skeleton = None if output is None else _skeleton(len(output), meta)
    config = re.sub(r"\s", "", str(meta.get("cfg") or meta.get("config") or ""))
    # With tags or offsets, COCO's joints take two or three maps each.
    unnamed = skeleton and len(skeleton) in (34, 51) and skeleton == usual_skeleton(len(skeleton))
    if not kind.bottom_up and (unnamed or re.search(_OTHER_HEADS, config, re.IGNORECASE)):
        raise UserError(
            f"{source} has a head that also gives tags or offsets. "
            "jaxpose reads plain heatmap heads, and HigherHRNet's."
        )
    facts: dict[str, Any] = {}
    if kind is ViTPose:
        facts["input_size"] = _size_of_positions(source, found, fields["patch"])
        # The tensors do not show it, and ViT-S has half as many heads as ViTPose-S.
        facts["assumed"] = () if skeleton else ("heads",)
        if skeleton and fields["width"] not in _HEADS:
            raise UserError(f"{source} is none of ViTPose's sizes, so its heads cannot be told.")
        fields["heads"] = _HEADS.get(fields["width"], max(fields["width"] // 64, 1))
        if not skeleton and fields["width"] == SIZES["S"]["width"]:
            fields["heads"] //= 2
    else:
        facts = _protocol(source, config, kind, skeleton)
    if issubclass(kind, HRNet):
        # An ImageNet model also fuses the coarse branches at the very end.
        coarse = re.compile(rf"/stage_4_{fields['stages'][-1] - 1}_fuse_[1-3]")
        found = {name: x for name, x in found.items() if not coarse.search(name)}
    if kind is SimpleBaseline and any(re.match(r"(module\.)?final_layer", x) for x in tensors):
        # Its authors' own code, unlike MMPose, feeds it blue first.
        found["params/stem_0/conv/kernel"] = found["params/stem_0/conv/kernel"][:, :, ::-1]
        facts["normalization"] = {"mean": Preprocessing.mean[::-1], "std": Preprocessing.std[::-1]}
    return Pretrained(
        source=source, kind=kind, architecture=fields, found=found, skeleton=skeleton, **facts
    )


def usual_skeleton(joints: int) -> Skeleton:
    """For a checkpoint that does not name its joints."""
    known = {len(skeleton): skeleton for skeleton in (COCO, MPII)}
    return known.get(joints) or Skeleton.from_names([f"joint_{i}" for i in range(joints)])


def _architecture(weights: Variables) -> tuple[type[PoseModel], dict[str, Any]]:
    def count(pattern: str) -> int:
        return len({match[1] for name in weights if (match := re.match(pattern, name))})

    if "patch_embedding/kernel" in weights:
        patch, _, _, width = weights["patch_embedding/kernel"].shape
        fields = {"width": width, "depth": count(r"block_(\d+)/"), "patch": patch}
        fields["mlp_ratio"] = len(weights["block_0/mlp_hidden/bias"]) / width
        if "decoder/output/bias" in weights:
            fields["decoder"] = "classic" if "decoder/up_0" in weights else "simple"
        return ViTPose, fields
    stem_width = weights["stem_0/conv/kernel"].shape[-1]
    stages = tuple(count(rf"stage_{stage}_(\d+)") for stage in (2, 3, 4))
    if "transition_0/conv/kernel" not in weights:
        weights["stage_4_0/expand/conv/kernel"]  # which a ResNet of basic blocks lacks
        stages = (count(r"bottleneck_(\d+)/"), *stages)
        return SimpleBaseline, {"width": stem_width, "stages": stages}
    fields = {
        "width": weights["transition_0/conv/kernel"].shape[-1],
        "stem_width": stem_width,
        "stages": stages,
        "depth": count(r"stage_2_0_branch_0_(\d+)/"),
    }
    if (table := weights.get("stage_2_0_branch_0_0/positions")) is not None:
        return HRFormer, fields | {"heads": table.shape[1]}
    return HigherHRNet if "decoder/coarse/bias" in weights else HRNet, fields


def _skeleton(joints: int, meta: dict[str, Any]) -> Skeleton:
    dataset = meta.get("dataset_meta")
    by_id = dataset.get("keypoint_id2name") if isinstance(dataset, dict) else None
    usual = usual_skeleton(joints)
    names = tuple(str(by_id[i]) for i in sorted(by_id)) if isinstance(by_id, dict) else usual.names
    return usual if names == usual.names else Skeleton.from_names(names)


def _size_of_positions(source: Path, found: Variables, patch: int) -> tuple[int, int]:
    rows = len(found.get("params/positions", ()))
    for tokens in (rows - 1, rows):  # with a row for the class token, and without
        for down, across in ((4, 3), (1, 1)):
            unit = math.isqrt(max(tokens, 0) // (down * across))
            if 0 < tokens == down * across * unit**2:
                return patch * down * unit, patch * across * unit
    raise UserError(f"{source}: its {rows} positions fill neither a square nor a 4:3 grid.")


def _protocol(
    source: Path, config: str, kind: type[PoseModel], skeleton: Skeleton | None
) -> dict[str, Any]:
    """A convolutional model's weights show neither its input size nor its codec."""
    if match := re.search(r"(?:input|image)_size=[(\[]?(\d+)(?:,(\d+))?", config):
        size = int(match[2] or match[1]), int(match[1])
    elif match := re.search(r"(?<!\d)(\d{3})x(\d{3})(?!\d)", source.name):
        size = int(match[1]), int(match[2])
    elif match := kind.bottom_up and re.search(r"_(512|640)\b", source.name):
        size = int(match[1]), int(match[1])
    else:
        size = (256, 256) if skeleton == MPII else kind.input_size
    words = re.findall(r"[a-z]+", source.name.lower())
    stated = [
        codec
        for codec, spelling in _CODECS.items()
        if (re.search(spelling, config) if config else codec in words)
    ]
    if kind.bottom_up and stated:
        raise UserError(f"{source} was trained with {stated[0]}, which bottom-up models here lack.")
    assumed = [] if match else ["input size"]
    assumed += [] if config or stated or kind.bottom_up else ["codec"]
    return {"input_size": size, "codec_name": [*stated, "msra"][0], "assumed": tuple(assumed)}
