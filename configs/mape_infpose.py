"""MAPE on a reconstruction of InfPose, which is bottom-up and has no public definition.

    jaxpose train --config=mape_infpose --config.data.root=coco

It needs GPUs for 300 epochs. The paper's own InfPose has 64.8 mmAP on RAI-MM: see docs/papers.md.
"""

from ml_collections import ConfigDict

from jaxpose.cli.variants import BOTTOM_UP, CONVOLUTIONAL, SMALL, combine

BASE = {"model": {"name": "infpose_reconstruction", "pretrained": ""}}
NARROW = {
    "steps": 1000,
    "crop": {"size": (128, 128)},
    "model": {"width": 16},
    "optimizer": {"learning_rate": 0.015},
}
VARIANTS = {"small": [SMALL, NARROW]}


def get_config(variant: str = "") -> ConfigDict:
    return combine([CONVOLUTIONAL, BOTTOM_UP, BASE], VARIANTS, variant)
