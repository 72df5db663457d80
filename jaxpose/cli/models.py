"""`jaxpose models`."""

import argparse
import json
from typing import Any

from jaxpose.cli.console import print_table
from jaxpose.keypoints.skeleton import COCO
from jaxpose.models.registry import ARCHITECTURES
from jaxpose.models.variables import count_parameters


def run(arguments: argparse.Namespace) -> None:
    models = {name: build(joints=len(COCO)) for name, build in ARCHITECTURES.items()}
    facts: dict[str, dict[str, Any]] = {
        name: {
            "parameters": count_parameters(model),
            "kind": "bottom-up" if model.bottom_up else "top-down",
            "input_size": model.input_size,
            "reconstruction": model.reconstruction,
        }
        for name, model in models.items()
    }
    if arguments.json:
        print(json.dumps(facts))
        return
    print_table(
        f"Trainable parameters for {len(COCO)} joints, without MSBN",
        ["model.name", "Parameters", "Kind", "Input"],
        [
            [name, f"{x['parameters']:,}", x["kind"], "{}x{}".format(*models[name].input_size)]
            for name, x in facts.items()
        ],
    )
