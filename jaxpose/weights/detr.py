"""DETR's weights, in `transformers`' layout."""

import re

from jaxpose.models.detr import Detr
from jaxpose.models.variables import Variables
from jaxpose.weights import huggingface
from jaxpose.weights.export import check_tensors
from jaxpose.weights.names import convert, to_variable
from jaxpose.weights.traces import known_shapes

_BACKBONE = "model.backbone.conv_encoder.model."
_PARTS = {"q": "query", "k": "key", "v": "value", "out": "output"}
_RENAMES = {
    r"model\.(encoder|decoder)\.layers\.(\d+)\.": r"\1_\2_",
    r"self_attn": "self",
    r"encoder_attn": "cross",
    r"_final_layer_norm": "_norm",
    r"_layer_norm": "/norm",
    **{rf"\.{old}_proj": f"/{new}" for old, new in _PARTS.items()},
    r"_fc1": "_hidden",
    r"_fc2": "_output",
    r"model\.decoder\.layernorm": "norm",
    r"model\.input_projection": "projection",
    r"bbox_predictor\.layers\.": "box_",
    r"class_labels_classifier": "classifier",
}


def read_detr(source: str) -> tuple[Detr, Variables]:
    folder = huggingface.locate(source)
    tensors = huggingface.read_folder(folder)
    found = convert(
        {x.removeprefix(_BACKBONE): tensors.pop(x) for x in [*tensors] if _BACKBONE in x}
    )
    found["params/positions"] = tensors.pop("model.query_position_embeddings.weight")
    for name, tensor in tensors.items():
        for old, new in _RENAMES.items():
            name = re.sub(old, new, name)
        variable, value = to_variable(name, tensor)
        found[variable] = value
    check_tensors(found, known_shapes(model := Detr()), folder)
    return model, found
