"""MAPE on ViTPose.

    jaxpose train --config=mape_vit                                the paper's recipe, for GPUs
    jaxpose train --config=mape_vit:cpu --config.data.root=coco    about half an hour on two cores
    jaxpose train --config=mape_vit:long --config.data.root=coco   two hours, on a larger encoder
    jaxpose train --config=mape_vit:plain --config.data.root=coco  a base for comparisons
    jaxpose train --config=mape_vit:demo                           under 3 minutes, with no data

docs/accuracy.md has the scores.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxpose.cli.variants import CPU, DEMO, SHORT, SMALL, SMALL_VIT, TOP_DOWN_VARIANTS, combine

PAPER: dict[str, Any] = {
    # visible, infrared, joint, mape, dann, advent, advmix, lupi, dark, mhfcl, two_stage or finetune
    "method": "mape",
    "dark_view": False,  # adds darkness as a modality
    "seed": 0,
    "batch_size": 512,  # people over all devices; each gives one crop per modality
    "epochs": 210,
    "steps": 0,  # overrides epochs, unless 0
    "accumulate": 0,  # passes per batch; 0 picks the fewest that should fit in memory
    "precision": "auto",
    "remat": False,
    "checkpoint_every": 1000,
    "log_every": 50,
    "loss": "squared_error",  # or summed_error, or cross_entropy
    "sigma": 2.0,
    "codec": "udp",  # or msra, dark or oks
    "infrared_labels": True,
    "data": {
        "name": "coco_mm",
        "root": "",
        "lol_root": "",
        "modality": "",  # of custom data; by default it is told from the folders or the pictures
        "translator": "heat",
        "masks": "auto",
        "validation_masks": "auto",
        "balance": False,
        "pair_chance": 1.0,
        "workers": -1,
    },
    "crop": {
        "size": (256, 192),
        "early_size": (128, 96),
        "early_share": 0.0,  # of the steps, which take crops of that size
        "padding": 1.25,
        "stretch": 1.0,
        "antialias": False,
        "window_visible": False,
        "gain": False,
        "lift": 0.0,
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
    # MHFCL's three phases. A share is of `steps`, where that is set.
    "rhr": {
        "width": 64,
        "images": 303,
        "epochs": 40,
        "share": 0.1,
        "learning_rate": 1e-4,
        "recon": 0.1,
        "smooth": 1.0,
        "const": 0.5,
        "anchor": 0.0,
    },
    "vpe": {"epochs": 40, "share": 0.25},
    "mfcl": {
        "fusion": "residual",
        "learning_rate": 2e-4,
        "recon": 0.1,
        "smooth": 0.1,
        "const": 0.1,
        "anchor": 0.0,
    },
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
        "clothing_chance": 0.0,
    },
}

# Beyond the CPU recipe that MHFCL shares. docs/method.md has the reason for each.
TUNED: dict[str, Any] = {
    "steps": 1950,
    "codec": "oks",
    "data": {"pair_chance": 0.25},
    "crop": {"size": (210, 154), "early_size": (154, 112), "early_share": 0.85, "lift": 0.35},
    "augmentation": {"clothing_chance": 0.5},
    "mal": {"weight": 400.0},  # as only a quarter of the examples have it
}
LONG: dict[str, Any] = {
    "steps": 2200,
    "checkpoint_every": 200,
    "model": {"pretrained": "facebook/dinov2-base"},
    "mal": {"weight": 50.0},  # as its tokens are larger
    "optimizer": {"learning_rate": 4e-3, "encoder_share": 0.007},
}

VARIANTS = {
    "demo": [SHORT, DEMO],
    "plain": [SHORT, CPU, {"steps": 800}],
    "cpu": [SHORT, CPU, TUNED],
    "long": [SHORT, CPU, TUNED, LONG],
    "small": [SMALL, SMALL_VIT],
    "dark": [{"dark_view": True, "crop": {"gain": True}}],
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([PAPER], VARIANTS | TOP_DOWN_VARIANTS, variant)
