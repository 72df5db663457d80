"""MAPE on SimpleBaseline, with ResNet-50 or 101.

    jaxpose train --config=mape_resnet:r101 --config.data.root=coco

It needs GPUs for 210 epochs. The paper gives 71.9 mmAP on RAI-MM: see docs/papers.md.
"""

from ml_collections import ConfigDict

from jaxpose.cli.variants import CONVOLUTIONAL, SMALL, TOP_DOWN_VARIANTS, combine

R50 = {"model": {"name": "simplebaseline_r50", "pretrained": "timm/resnet50.tv_in1k"}}
VARIANTS = {
    "r50": [R50],
    "r101": [{"model": {"name": "simplebaseline_r101", "pretrained": "timm/resnet101.tv_in1k"}}],
    "small": [SMALL, {"model": {"width": 16, "stages": (1, 1, 1, 1)}}],
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([CONVOLUTIONAL, R50], VARIANTS | TOP_DOWN_VARIANTS, variant)
