"""MAPE on HRFormer-B.

    jaxpose train --config=mape_hrformer:384 --config.data.root=coco

It needs GPUs for 210 epochs. The paper gives 75.0 mmAP on RAI-MM: see docs/papers.md.
Its ImageNet weights are not on Hugging Face, so give MMPose's file as model.pretrained.
"""

from ml_collections import ConfigDict

from jaxpose.cli.variants import CONVOLUTIONAL, SMALL, TOP_DOWN_VARIANTS, combine

BASE = {
    "batch_size": 256,
    "model": {"name": "hrformer_b", "pretrained": "", "drop_path": 0.2},
    "optimizer": {"learning_rate": 5e-4, "weight_decay": 0.01},
}
VARIANTS = {
    "small": [
        SMALL,
        {"model": {"width": 24, "stem_width": 8, "stages": (1, 1, 1), "depth": 1, "heads": 1}},
    ],
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([CONVOLUTIONAL, BASE], VARIANTS | TOP_DOWN_VARIANTS, variant)
