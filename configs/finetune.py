"""Fine-tunes a pose model on your own labels, with any skeleton.

    jaxpose train --config=finetune --config.data.root=my_export --config.model.pretrained=runs/mape

The architecture, crop, codec and loss follow the checkpoint. docs/your-data.md has a score.
"""

from typing import Any

from ml_collections import ConfigDict

from jaxpose.cli.variants import SHORT, combine
from jaxpose.weights import DEFAULT_MODEL

FINETUNE: dict[str, Any] = {
    "method": "finetune",
    "batch_size": 8,
    "steps": 300,
    "accumulate": 0,
    "checkpoint_every": 100,
    "data": {"name": "custom"},
    "model": {"pretrained": DEFAULT_MODEL},
    # A few hundred images would soon wear away what the encoder knows.
    "optimizer": {
        "learning_rate": 2e-3,
        "encoder_share": 0.015,
        "layer_decay": 0.9,
        "frozen_blocks": 6,
        "warmup_steps": 20,
    },
    "augmentation": {"scale": 0.25, "camera_chance": 0.3},
}


def get_config(variant: str = "") -> ConfigDict:
    return combine([SHORT, FINETUNE], {}, variant)
