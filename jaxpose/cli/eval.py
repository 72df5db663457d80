"""`jaxpose eval`."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from datasets_tfds import PoseBuilder
from jaxpose.cli import datasets
from jaxpose.cli.console import console, progress_bar
from jaxpose.cli.hosts import join_hosts
from jaxpose.errors import UserError
from jaxpose.formats.images import read_image
from jaxpose.formats.results import read_boxes, read_poses
from jaxpose.inference.estimator import Estimator
from jaxpose.inference.evaluation import predict_split
from jaxpose.inference.loading import read_weights
from jaxpose.metrics import multimodal
from jaxpose.modalities import MODALITIES, VISIBLE
from jaxpose.report.gallery import gallery
from jaxpose.report.page import check_replaceable, save_evaluation, write_report
from jaxpose.training import hosts
from jaxpose.training.workdir import Workdir


def run(arguments: argparse.Namespace) -> None:
    join_hosts(arguments)
    scores = _score_files(arguments) if arguments.predictions else _score_checkpoint(arguments)
    if not hosts.is_leader():
        return
    if arguments.json:
        print(json.dumps(scores))
    else:
        show(scores)


def score_model(
    estimator: Estimator,
    builder: PoseBuilder,
    out: Path | None,
    step: int | None = None,
    modalities: list[str] | None = None,
    boxes: Path | None = None,
    label: str = "",
) -> dict[str, Any]:
    """Scores the builder's one split. Given `out`, adds the result to the report there.

    `label` names what sets this scoring apart, so that it does not replace the plain one.
    """
    (name,) = builder.splits
    modalities = [modality for modality in MODALITIES if modality in (modalities or MODALITIES)]
    datasets.prepare(builder)
    split = builder.stored(name)
    detections = read_boxes(boxes, split.records) if boxes else None
    with progress_bar(f"Scoring {builder.name} {name}", "images") as progress:
        scenes = predict_split(estimator, split, modalities, detections, progress)
    poses = [pose for scene in scenes for pose in scene.poses]
    low_light = [scene.low_light for scene in scenes] if builder.SPLIT_BY_LIGHTING else None
    scores = multimodal.score(
        [scene.labels for scene in scenes], poses, split.skeleton, modalities, low_light
    )
    scores |= {
        "dataset": builder.name,
        "split": name,
        "boxes": "detector" if boxes else "true",
        "step": step,
    }
    scores |= {
        key: value for key, value in builder.facts(name).items() if key in ("translator", "masks")
    }
    if out and hosts.is_leader():
        folder = Workdir(out).evaluations / "-".join(filter(None, [builder.name, name, label]))
        save_evaluation(folder, scores, poses, gallery(split, scenes, modalities))
        console.print(f"Report: {write_report(out)}")
    return scores


def show(scores: dict[str, Any]) -> None:
    header, rows = multimodal.table(scores)
    table = Table(*header, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    notes = [f"{scores['dataset']} {scores['split']}"]
    notes += [f"{scores['boxes']} boxes"] if "boxes" in scores else []
    notes += ["synthetic infrared"] if "translator" in scores else []
    Console(highlight=False, width=100).print(", ".join(notes), table)


def _score_checkpoint(arguments: argparse.Namespace) -> dict[str, Any]:
    datasets.builder_class(arguments.dataset).checked_root(arguments.root)
    weights = read_weights(arguments.checkpoint)
    translator = arguments.translator or (weights.config or {}).get("data", {}).get("translator")
    builder = datasets.find(arguments.dataset, arguments.root, arguments.split, translator)
    out, step = arguments.out, None
    if (workdir := Workdir(Path(arguments.checkpoint).expanduser())).run_file.exists():
        step, steps = workdir.step, workdir.read()["steps"]
        if step != steps:
            console.print(f"This run is unfinished: scoring step {step} of {steps}.")
        out = out or (workdir.path if os.access(workdir.path, os.W_OK) else None)
    if out:
        check_replaceable(out)
    only = set(arguments.modality or ())
    differences = [
        "detector" if arguments.boxes else "",
        min(only) if len(only) == 1 else "",
        arguments.translator,
        arguments.precision.replace("auto", ""),
    ]
    estimator = Estimator(weights, precision=arguments.precision)
    label = "-".join(filter(None, differences))
    return score_model(estimator, builder, out, step, arguments.modality, arguments.boxes, label)


def _score_files(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.boxes or arguments.out or arguments.translator:
        raise UserError("--boxes, --out and --translator go with --checkpoint, not --predictions.")
    named = arguments.modality or [VISIBLE]
    if len(named) != len(arguments.predictions) or len(set(named)) != len(named):
        raise UserError("Give each --predictions file a --modality of its own, in the same order.")
    kind = datasets.builder_class(arguments.dataset)
    name = kind.split_named(arguments.split)
    split = kind.read(kind.checked_root(arguments.root), name)

    poses, scored = [], set()
    for path, modality in zip(arguments.predictions, named, strict=True):
        found = read_poses(path, split.records, modality)
        if arguments.modality and found:
            found = [pose for pose in found if pose.modality == modality]
            if not found:
                raise UserError(f"{path}: every entry names another modality than {modality}.")
        poses += found
        scored |= {pose.modality for pose in found} or {modality}

    low_light = None
    images = [path for record in split.records if (path := record[VISIBLE].path) and path.exists()]
    if kind.SPLIT_BY_LIGHTING and len(images) == len(split.records):
        low_light = [multimodal.is_low_light(read_image(path)) for path in images]
    modalities = [modality for modality in MODALITIES if modality in scored]
    scores = multimodal.score(split.records, poses, split.skeleton, modalities, low_light)
    return scores | {"dataset": kind.name, "split": name}
