"""MAPE on HRNet-W32 or W48.

    jaxpose train --config=mape_hrnet:w48,384 --config.data.root=coco

It needs GPUs for 210 epochs. The paper gives 74.5 mmAP on RAI-MM: see docs/papers.md.
"""

from ml_collections import ConfigDict

from jaxpose.cli.variants import CONVOLUTIONAL, SMALL, TOP_DOWN_VARIANTS, combine

W32 = {"model": {"name": "hrnet_w32", "pretrained": "timm/hrnet_w32.ms_in1k"}}
VARIANTS = {
    "w32": [W32],
    "w48": [{"model": {"name": "hrnet_w48", "pretrained": "timm/hrnet_w48.ms_in1k"}}],
    "small": [SMALL, {"model": {"width": 24, "stem_width": 8, "stages": (1, 1, 1), "depth": 1}}],
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([CONVOLUTIONAL, W32], VARIANTS | TOP_DOWN_VARIANTS, variant)
