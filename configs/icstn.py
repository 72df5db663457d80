"""ICSTN, which learns to make infrared-style images.

    jaxpose train --config=icstn --config.data.root=RoadScene --config.data.amg_root=MSRS
    jaxpose train --config=icstn:cpu --config.data.root=RoadScene

The first is the paper's recipe, for a GPU. The second takes under 45 minutes on two cores.
docs/infrared.md has the scores.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxpose.cli.variants import combine

PAPER: dict[str, Any] = {
    "method": "icstn",  # or the baselines, which have no second stage: cpstn and cyclegan
    "seed": 0,
    "batch_size": 1,  # pairs over all devices
    "epochs": 200,  # of the first stage
    "steps": 0,  # of all stages together; overrides epochs, unless 0
    "precision": "auto",
    "checkpoint_every": 1000,
    "log_every": 50,
    "style_network": "timm/vgg19.tv_in1k",
    "data": {"root": "", "amg_root": "", "masks": "", "held_out": 0.1, "workers": -1},
    "crop": {"size": (256, 256)},
    "model": {"heat_levels": 3, "width": 64, "cstm_depth": 9, "amg_depth": 6, "longest_side": 1280},
    "warm_up": {"share": 0.0, "learning_rate": 1.2e-4},  # before the first stage; not in the paper
    "cstm": {
        "resize": (286, 286),
        "gan": 1.0,
        "cycle": 10.0,
        "content": 1.0,
        "style": 100.0,
        "cross": 8.0,
        "edge": 8.0,
        "pixel": 0.0,
        "pool": 50,
        "discriminator_width": 64,
    },
    "amg": {
        "batch_size": 4,  # 0 follows batch_size
        "epochs": 100,
        "share": 0.3,  # of steps, where that is set
        "learning_rate": 0.0,  # 0 follows the optimizer's
        "style": 100.0,
        "pixel": 1.0,
        "hot_pixel": 0.0,
        "hot_chance": 0.0,
        "hot_zoom": 1.0,
    },
    "optimizer": {"learning_rate": 2e-4, "hold": 0.5, "warmup_steps": 0, "beta1": 0.5},
}

CPU: dict[str, Any] = {
    "steps": 4500,
    "precision": "float32",  # which has Winograd's convolutions
    "checkpoint_every": 500,
    "style_network": "timm/resnet18.a1_in1k",
    "crop": {"size": (144, 224)},
    "model": {"width": 16, "cstm_depth": 3, "amg_depth": 3, "longest_side": 256},
    "warm_up": {"share": 0.92},
    "cstm": {"resize": (), "pixel": 200.0, "discriminator_width": 16},
    "amg": {
        "batch_size": 0,
        "share": 0.2,
        "learning_rate": 3e-4,
        "hot_pixel": 0.2,
        "hot_chance": 0.5,
        "hot_zoom": 2.5,
    },
    "optimizer": {"learning_rate": 1e-4, "hold": 0.3},
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([PAPER], {"cpu": [CPU]}, variant)
