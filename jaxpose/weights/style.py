"""ImageNet weights for the style network: VGG-19 or a ResNet, from timm or torchvision."""

import re
from pathlib import Path
from typing import Any

from jaxpose.errors import UserError
from jaxpose.formats.files import read_json
from jaxpose.models.style import StyleNetwork, StyleResNet, Vgg19
from jaxpose.models.variables import Variables, shapes
from jaxpose.weights import huggingface
from jaxpose.weights.export import check_tensors, is_safetensors, read_tensors
from jaxpose.weights.names import convert
from jaxpose.weights.pickled import read_pickled

# VGG-19's last three convolutions are past the last feature that is read.
_UNUSED = re.compile(r"features\.3[024]\.|pre_logits\.")


def read_style_network(source: str) -> tuple[StyleNetwork, Variables]:
    """`source` is a Hugging Face id, a folder in that layout, or a file."""
    fields: dict[str, Any] = {}
    if (path := Path(source).expanduser()).is_file():
        tensors = read_tensors(path) if is_safetensors(path) else read_pickled(path)[0]
    else:
        tensors = huggingface.read_folder(path := huggingface.locate(source))
        stated = read_json(path / "config.json").get("pretrained_cfg", {})
        fields = {name: tuple(stated[name]) for name in ("mean", "std") if name in stated}
    found = convert(
        {
            name.replace("features.", "conv_"): x
            for name, x in tensors.items()
            if not _UNUSED.match(name)
        }
    )
    if "params/conv_28/kernel" in found:
        network = Vgg19(found["params/conv_0/kernel"].shape[-1], **fields)
    elif {"params/stem_0/conv/kernel", "params/stage_4_0/reduce/conv/kernel"} <= found.keys():
        if not (bottlenecks := "params/stage_4_0/expand/conv/kernel" in found):
            found = {
                name.replace("/reduce/", "/first/").replace("/mix/", "/second/"): x
                for name, x in found.items()
            }
        blocks = {name.split("/")[1].rpartition("_") for name in found}
        stages = tuple(
            sum(block[0] == stage for block in blocks)
            for stage in ("bottleneck", "stage_2", "stage_3", "stage_4")
        )
        width = found["params/stem_0/conv/kernel"].shape[-1]
        network = StyleResNet(width, stages=stages, bottlenecks=bottlenecks, **fields)
    else:
        raise UserError(
            f"{source} is neither VGG-19 nor a plain ResNet under timm's or torchvision's names. "
            "For style_network, give one such as timm/resnet18.tv_in1k."
        )
    check_tensors(found, shapes(network), path)
    return network, found
