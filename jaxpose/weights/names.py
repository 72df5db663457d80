"""PyTorch's tensors, under any publisher's names, as jaxpose's variables."""

import re

import numpy as np

from jaxpose.models.variables import Variables

type Tensors = dict[str, np.ndarray]

_PREFIXES = re.compile(
    r"^(module\.|1\.)*(vit\.|dinov2\.|backbone\.|(keypoint_)?head\.(?=deconv_layers|final_layer))?"
)
# Parts that served pretraining or another data set, and numbers that are no weights.
_UNUSED = re.compile(
    r"^(decoder|classifier|fc\.|head\.(weight|bias|fc)|incre_modules|downsamp_modules"
    r"|final_layer\.\d|associate_keypoint_heads|data_preprocessor)"
    r"|pooler\.|mask_token|num_batches_tracked|relative_position_index"
)

_IN_BLOCK = {
    "layernorm_before|norm1|ln1": "attention_norm",
    "layernorm_after|norm2|ln2": "mlp_norm",
    r"(?:attention\.attention|attn\.attn|attn)\.(query|key|value)": r"\g<2>",
    r"attention\.output\.dense|attn\.proj|attn\.attn\.proj": "attention_output",
    r"intermediate\.dense|mlp\.fc1|ffn\.layers\.0\.0": "mlp_hidden",
    r"output\.dense|mlp\.fc2|ffn\.layers\.1": "mlp_output",
    r"layer_scale1\.lambda1": "attention_scale",
    r"layer_scale2\.lambda1": "mlp_scale",
    r"attn\.attn\.relative_position_bias_table": "positions",
    r"ffn\.fc1": "mlp_hidden/conv",
    r"ffn\.norm1": "mlp_hidden/norm",
    r"ffn\.dw3x3": "mlp_mix/conv",
    r"ffn\.norm2": "mlp_mix/norm",
    r"ffn\.fc2": "mlp_output/conv",
    r"ffn\.norm3": "mlp_output/norm",
}
_PAIR = ("conv", "norm")
_LAYERS = (("conv", "conv"), ("bn", "norm"))
_BOTTLENECK = {1: "reduce", 2: "mix", 3: "expand"}
_BASIC = {1: "first", 2: "second"}

# Tried in order, each on the start of what the ones before have left.
_RENAMES = {
    # Transformers
    r"embeddings\.patch_embeddings\.projection|patch_embed\.proj(?:ection)?": "patch_embedding",
    r"embeddings\.position_embeddings|pos_embed": "positions",
    r"(?:embeddings\.)?cls_token": "class_token",
    r"(?:encoder\.layer|blocks|layers)\.(\d+)": r"block_\1",
    "layernorm|last_norm|ln1": "norm",
    # ResNet and HRNet
    **{f"{old}{n}": f"stem_{n - 1}/{new}" for old, new in _LAYERS for n in (1, 2)},
    r"layer1\.(\d+)": r"bottleneck_\1",
    r"layer(\d)\.(\d+)": r"stage_\1_\2",
    r"stage(\d)\.(\d+)\.branches\.(\d)\.(\d+)": r"stage_\1_\2_branch_\3_\4",
    r"stage(\d)\.(\d+)\.fuse_layers\.(\d)\.(\d)": r"stage_\1_\2_fuse_\3_\4",
    r"(stage\w+_fuse_\d_\d)\.(\d)(?=\.\d)": r"\1_\2",
    r"(stage\w+_fuse\w+)\.2": r"\1_mix.0",
    r"(stage\w+_fuse\w+)\.3": r"\1_mix.1",
    r"transition1\.0": "transition_0",
    r"transition(\d)\.\1\.0": r"transition_\1",
    # Heads
    r"final_layers\.0": "decoder/coarse",
    r"final_layers\.1|final_layer|head\.conv": "decoder/output",
    r"deconv_layers\.0\.0\.(\d)": r"deconv_layers.\1",
    **{rf"deconv_layers\.0\.{i + 1}\.0": f"decoder/block_{i}" for i in range(4)},
    **{
        rf"(?:deconv_layers\.{3 * i}|head\.deconv{i + 1})\.weight": f"decoder/up_{i}"
        for i in range(3)
    },
    **{
        rf"deconv_layers\.{3 * i + 1}|head\.batchnorm{i + 1}": f"decoder/norm_{i}" for i in range(3)
    },
    # Within blocks
    **{rf"(\w*(?:block|branch)\w+)\.(?:{old})": rf"\1/{new}" for old, new in _IN_BLOCK.items()},
    **{
        rf"({block})\.{old}{n}": rf"\1/{part}/{new}"
        for block, parts in (
            (r"bottleneck_\d+|stage_\d_\d+", _BOTTLENECK),
            (r"\w+_branch\w+|decoder/block_\d", _BASIC),
        )
        for n, part in parts.items()
        for old, new in _LAYERS
    },
    r"(\w+)\.downsample": r"\1/shortcut",
    **{rf"(\w+/shortcut|transition_\d|\w+_fuse\w+)\.{i}": rf"\1/{x}" for i, x in enumerate(_PAIR)},
}
_PATTERNS = [(re.compile(rf"^(?:{old})(?=\.|$)"), new) for old, new in _RENAMES.items()]


def convert(tensors: Tensors) -> Variables:
    """A name that no rule knows comes out whole, for the caller to report."""
    bare = {_PREFIXES.sub("", name): x for name, x in tensors.items()}
    wanted = {name: x.astype(np.float32) for name, x in bare.items() if not _UNUSED.search(name)}
    with_statistics = {name.rpartition(".")[0] for name in wanted if name.endswith("running_mean")}
    return dict(
        _convert(name, tensor, name.rpartition(".")[0] in with_statistics)
        for name, tensor in _regrouped(wanted).items()
    )


def _regrouped(tensors: Tensors) -> Tensors:
    regrouped = {name: x for name, x in tensors.items() if ".experts." not in name}
    for name, tensor in tensors.items():
        if ".qkv." in name:
            parts = np.array_split(regrouped.pop(name), 3)
            for role, part in zip(("query", "key", "value"), parts, strict=True):
                regrouped[name.replace("qkv", role)] = part
        # ViTPose+ splits each MLP's output into a shared part and an expert's. COCO's is the first.
        elif (shared := name.replace(".experts.0.", ".fc2.")) != name and shared in regrouped:
            regrouped[shared] = np.concatenate([regrouped[shared], tensor])
    return regrouped


def _convert(name: str, tensor: np.ndarray, of_batch_norm: bool) -> tuple[str, np.ndarray]:
    for pattern, new in _PATTERNS:
        name = pattern.sub(new, name)
    return to_variable(name, tensor, of_batch_norm)


def to_variable(
    name: str, tensor: np.ndarray, of_batch_norm: bool = False
) -> tuple[str, np.ndarray]:
    """`name` is our path, a dot, and PyTorch's word for the kind of tensor."""
    path, _, kind = name.partition(".")
    if tensor.ndim == 4:
        tensor = tensor.transpose(2, 3, 1, 0)
    elif path == "positions":
        tensor = tensor[0]
    elif path == "class_token":
        tensor = tensor.ravel()
    elif kind == "weight":
        tensor = tensor.T
    if kind == "weight":
        kind = "scale" if tensor.ndim == 1 else "kernel"
    if of_batch_norm:
        tensor = tensor[None]  # its one modality
    collection = "batch_stats" if kind.startswith("running_") else "params"
    parts = [collection, path, kind.removeprefix("running_")]
    return "/".join(filter(None, parts)), np.ascontiguousarray(tensor)
