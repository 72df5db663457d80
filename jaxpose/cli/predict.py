"""`jaxpose predict`."""

import argparse
import json

from jaxpose.cli.console import console, progress_bar
from jaxpose.errors import UserError
from jaxpose.report.prediction import predict

_OPTIONS = ("boxes", "modality", "overlays", "smooth", "detect_every", "flip_test", "precision")


def run(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    with progress_bar("Predicting", "frames") as progress:
        summary = predict(
            arguments.inputs, arguments.out, arguments.checkpoint, progress=progress, **options
        )
    frames = ", ".join(f"{count:,} {name}" for name, count in summary["modalities"].items())
    console.print(
        f"Wrote {summary['keypoints']}. Frames: {frames or 0}. Poses: {summary['poses']:,}."
    )
    if arguments.json:
        print(json.dumps(summary))
    if failed := summary["failed"]:
        raise UserError("\n".join([f"{len(failed)} of the files could not be read:", *failed]))
