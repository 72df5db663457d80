"""MAPE on ViTPose.

    jaxpose train --config=mape_vit                                the paper's recipe, for GPUs
    jaxpose train --config=mape_vit:cpu --config.data.root=coco    under 30 minutes on two cores
    jaxpose train --config=mape_vit:demo                           under 3 minutes, with no data

docs/performance.md has the scores.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxpose.cli.variants import SMALL, SMALL_VIT, TOP_DOWN_VARIANTS, combine

PAPER: dict[str, Any] = {
    "method": "mape",  # visible, infrared, joint, mape, dann, advent, advmix or lupi
    "seed": 0,
    "batch_size": 512,  # people over all devices; each gives one crop per modality
    "epochs": 210,
    "steps": 0,  # overrides epochs, unless 0
    "accumulate": 0,  # passes per batch; 0 picks the fewest that should fit in memory
    "precision": "auto",
    "remat": False,
    "checkpoint_every": 1000,
    "log_every": 50,
    "loss": "squared_error",  # or cross_entropy
    "sigma": 2.0,
    "codec": "udp",  # or msra, or dark
    "infrared_labels": True,
    "data": {
        "name": "coco_mm",
        "root": "",
        "translator": "heat",
        "masks": "auto",
        "validation_masks": "auto",
        "balance": False,
        "workers": -1,
    },
    "crop": {
        "size": (256, 192),
        "padding": 1.25,
        "stretch": 1.0,
        "antialias": False,
        "window_visible": False,
    },
    "model": {
        "pretrained": "facebook/vit-mae-base",
        # These nine follow the pretrained checkpoint unless they are set.
        "name": "",
        "size": "",
        "width": 0,
        "stem_width": 0,
        "stages": (),
        "depth": 0,
        "heads": 0,
        "patch": 0,
        "decoder": "",
        "patch_padding": 2,
        "decoder_width": 256,
        "tilt": False,
        "drop_path": 0.3,
    },
    "msbn": {"enabled": True, "scope": "stem", "width": 64, "cells": 4, "block": 0},
    "mal": {"weight": 0.1, "direction": "both"},
    "dann": {"weight": 1e-3, "width": 1024},
    "advent": {"weight": 1e-5, "width": 64},
    "advmix": {"weight": 0.1, "width": 64},
    "optimizer": {
        "learning_rate": 5e-4,
        "schedule": "step",
        "drops": (170 / 210, 200 / 210),
        "warmup_steps": 500,
        "weight_decay": 0.1,
        "encoder_share": 1.0,
        "layer_decay": 0.75,
        "beta2": 0.999,
        "clip_norm": 1.0,
        "frozen_blocks": 0,
    },
    "augmentation": {
        "flip_chance": 0.5,
        "half_body_chance": 0.3,
        "scale": 0.5,
        "rotation_chance": 0.6,
        "rotation_degrees": 80.0,
        "shift_chance": 0.3,
        "shift": 0.16,
        "camera_chance": 0.0,
        "night_chance": 0.0,
    },
}

# A short run sees each person only a few times, so it gains nothing from heavy regularisation.
SHORT: dict[str, Any] = {
    "accumulate": 1,
    "log_every": 20,
    "loss": "cross_entropy",
    "model": {"patch_padding": 0, "drop_path": 0.0},
    "optimizer": {"schedule": "linear", "warmup_steps": 50, "weight_decay": 0.01, "beta2": 0.99},
    "augmentation": {
        "half_body_chance": 0.0,
        "scale": 0.15,
        "rotation_degrees": 20.0,
        "shift": 0.06,
    },
}

DEMO: dict[str, Any] = {
    "batch_size": 8,
    "steps": 600,
    "checkpoint_every": 200,
    "sigma": 1.0,
    "data": {"name": "demo"},
    "crop": {"size": (64, 48), "padding": 1.1, "antialias": True},
    "model": {
        "pretrained": "",
        "width": 64,
        "depth": 2,
        "heads": 2,
        "patch": 8,
        "decoder_width": 32,
    },
    "msbn": {"width": 8, "cells": 2},
    "optimizer": {"learning_rate": 4e-3, "layer_decay": 1.0},
}

CPU: dict[str, Any] = {
    "batch_size": 4,
    "steps": 2200,
    "checkpoint_every": 500,
    "sigma": 1.25,
    "data": {"balance": True},
    "crop": {
        "size": (168, 126),
        "padding": 1.15,
        "stretch": 1.5,
        "antialias": True,
        "window_visible": True,
    },
    "model": {"pretrained": "facebook/dinov2-small", "decoder_width": 128, "tilt": True},
    "msbn": {"width": 16, "cells": 2, "block": 6},
    # DINOv2's tokens have an RMS of 0.06 there, and MAL goes with its fourth power.
    "mal": {"weight": 100.0},
    "optimizer": {
        "learning_rate": 6e-3,
        "encoder_share": 0.007,
        "layer_decay": 0.9,
        "frozen_blocks": 6,
    },
    "augmentation": {"camera_chance": 0.3, "night_chance": 0.25},
}

VARIANTS = {"demo": [SHORT, DEMO], "cpu": [SHORT, CPU], "small": [SMALL, SMALL_VIT]}


def get_config(variant: str = "") -> ConfigDict:
    return combine([PAPER], VARIANTS | TOP_DOWN_VARIANTS, variant)
