"""Crops a second from the training input pipeline alone, as workers are added.

uv run benchmarks/input_pipeline.py --root=COCO_FOLDER
"""

import argparse
import math
import os
import time

import cv2

from jaxpose.cli import datasets
from jaxpose.cli.config import load_config
from jaxpose.cli.recipe import Recipe
from jaxpose.data.pipeline import Batches
from jaxpose.training.devices import tune_process

EIGHT_A100S = 2700  # crops a second, with ViTPose-B


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--root", required=True)
    parser.add_argument("--config", default="mape_vit")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, os.process_cpu_count()])
    arguments = parser.parse_args()
    tune_process()
    builder = datasets.find("coco_mm", arguments.root, "train", None)
    datasets.prepare(builder)
    cv2.setNumThreads(1)
    for workers in arguments.workers:
        recipe = Recipe(load_config(arguments.config)[0])
        split = builder.stored("train")
        people = builder.facts("train")["people"]
        examples = recipe.examples(recipe.card(split.skeleton), split, people)
        batches = Batches(examples=examples, batch_size=32, seed=0, workers=workers)
        stream, timed = iter(batches.between(0, 10**6)), 40 * max(workers, 1)
        for _ in range(10 + workers):
            next(stream)
        started = time.perf_counter()
        crops = sum(next(stream)["modality"].size for _ in range(timed))
        rate = crops / (time.perf_counter() - started)
        stream.close()
        cores = math.ceil(EIGHT_A100S / rate * max(workers, 1))
        print(
            f"{workers} workers: {rate:.0f} crops/s, so {cores} such cores would feed eight A100s"
        )


if __name__ == "__main__":
    main()
