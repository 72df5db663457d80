"""MAPE on HigherHRNet-W32 or W48, which are bottom-up.

    jaxpose train --config=mape_higherhrnet --config.data.root=coco

It needs GPUs for 300 epochs. The paper gives 62.7 mmAP on RAI-MM: see docs/papers.md.
"""

from ml_collections import ConfigDict

from jaxpose.cli.variants import BOTTOM_UP, CONVOLUTIONAL, SMALL, combine

W32 = {"model": {"name": "higherhrnet_w32", "pretrained": "timm/hrnet_w32.ms_in1k"}}
VARIANTS = {
    "w32": [W32],
    "w48": [{"model": {"name": "higherhrnet_w48", "pretrained": "timm/hrnet_w48.ms_in1k"}}],
    "small": [
        SMALL,
        {
            "crop": {"size": (128, 128)},
            "model": {"width": 24, "stem_width": 8, "stages": (1, 1, 1), "depth": 1},
        },
    ],
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([CONVOLUTIONAL, BOTTOM_UP, W32], VARIANTS, variant)
