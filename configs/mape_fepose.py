"""MAPE on a reconstruction of FEPose, which has no public definition. The recipe is ViTPose-B's.

    jaxpose train --config=mape_fepose --config.data.root=coco

It needs GPUs for 210 epochs. The paper's own FEPose has 74.2 mmAP on RAI-MM: see docs/papers.md.
"""

from ml_collections import ConfigDict

from jaxpose.cli.variants import SMALL, SMALL_VIT, TOP_DOWN_VARIANTS, combine

BASE = {"model": {"name": "fepose_reconstruction"}}
VARIANTS = {"small": [SMALL, SMALL_VIT]}


def get_config(variant: str = "") -> ConfigDict:
    return combine([BASE], VARIANTS | TOP_DOWN_VARIANTS, variant)
