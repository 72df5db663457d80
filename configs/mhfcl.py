"""MHFCL, for poses in near darkness.

    jaxpose train --config=mhfcl --config.data.root=LLIP --config.data.lol_root=LOL
    jaxpose train --config=mhfcl:cpu --config.data.root=coco

The first is the paper's recipe, for a GPU. The second darkens COCO, and takes under 45 minutes on
two cores. docs/darkness.md has the scores.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxpose.cli.variants import CPU, DEMO, SHORT, combine

PAPER: dict[str, Any] = {
    "method": "mhfcl",
    "batch_size": 6,
    "epochs": 100,  # of the last phase; rhr.epochs and vpe.epochs come before them
    "loss": "summed_error",
    "data": {"name": "llip", "translator": "gray"},
    "model": {"pretrained": "usyd-community/vitpose-base", "depth": 11},
    "optimizer": {
        "learning_rate": 2e-4,
        "drops": (),
        "warmup_steps": 0,
        "weight_decay": 0.0,
        "layer_decay": 1.0,
        "clip_norm": 0.0,
    },
}

# Under the paper's weights a narrow RHR soon gives flat pictures, which are perfectly smooth.
_FAITHFUL = {"recon": 1.0, "smooth": 0.3, "const": 0.1}
SHORT_DARK: dict[str, Any] = {
    "crop": {"gain": True},
    "rhr": {"share": 0.15, "learning_rate": 4e-3} | _FAITHFUL,
    "mfcl": {"learning_rate": 1e-3} | _FAITHFUL,
    "optimizer": {"clip_norm": 1.0},
}
DARK_CPU: dict[str, Any] = {
    "batch_size": 8,
    "steps": 1700,
    "data": {"name": "coco_mm"},
    "crop": {"window_visible": False},
    "model": {"depth": 0},
    "rhr": {"width": 8},
    "vpe": {"share": 0.55},
}

VARIANTS = {
    "cpu": [SHORT, CPU, SHORT_DARK, DARK_CPU],
    "demo": [SHORT, DEMO, SHORT_DARK, {"rhr": {"width": 8}}],
    "exlpose": [{"data": {"name": "exlpose"}, "crop": {"gain": True, "antialias": True}}],
    "vpe": [{"method": "dark", "epochs": 140}],
    "two_stage": [{"method": "two_stage", "rhr": {"anchor": 0.1}}],
    "printed": [{"mfcl": {"fusion": "printed"}}],
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([PAPER], VARIANTS, variant)
