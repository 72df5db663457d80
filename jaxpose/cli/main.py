"""The `jaxpose` command. Each subcommand is imported only when it runs, to keep `--help` quick."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jaxpose.errors import UserError
from jaxpose.modalities import ALL_MODALITIES

USER_ERROR, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and arguments.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.overrides = rest
    try:
        importlib.import_module("jaxpose.cli.console").show_logs()
        importlib.import_module(f"jaxpose.cli.{arguments.command}").run(arguments)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(USER_ERROR)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxpose",
        description="Human pose estimation in daylight, darkness and thermal infrared.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    train = command("train", "Train a model and score it. The same command again resumes the run.")
    train.epilog = (
        "Set any field of the config with --config.FIELD=VALUE, as in --config.data.root=DIR."
    )
    train.add_argument(
        "--config",
        required=True,
        metavar="FILE[:VARIANT]",
        help="a config file, or a bundled one such as mape_vit:demo",
    )
    train.add_argument("--workdir", type=_path, metavar="DIR", help="default: runs/CONFIG_VARIANT")
    train.add_argument("--stop-after", type=int, metavar="STEP", help="save and stop at this step")
    _add_host_flags(train)

    score = command("eval", "Score a model, or a file of results, on a data set.")
    source = score.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--checkpoint", metavar="DIR", help="a workdir, an export, a .pth file or a Hugging Face id"
    )
    source.add_argument(
        "--predictions",
        type=_path,
        action="append",
        metavar="FILE",
        help="COCO results or an MPII .mat; repeat it with --modality to score both modalities",
    )
    score.add_argument(
        "--dataset",
        required=True,
        metavar="NAME",
        help="coco_mm, mpii_mm, rai_mm, uch, llip, exlpose, custom or demo",
    )
    score.add_argument("--root", metavar="DIR", help="the data set's folder, as it is published")
    score.add_argument("--split", help="default: validation, else test")
    score.add_argument(
        "--modality",
        choices=ALL_MODALITIES,
        action="append",
        help="default: both for a model, visible for a results file",
    )
    score.add_argument(
        "--boxes",
        type=lambda text: text if text == "detector" else _path(text),
        metavar="FILE|detector",
        help="a detector's COCO results, or jaxpose's own detector; default: the true boxes",
    )
    score.add_argument(
        "--translator", metavar="NAME", help="for coco_mm and mpii_mm; default: the one in training"
    )
    score.add_argument(
        "--masks", metavar="SOURCE", help="for the translator: auto, labels, segmenter or a file"
    )
    score.add_argument(
        "--darken",
        type=_means,
        metavar="MEAN[,MEAN]",
        help="darken the visible images to this mean of 255, or to means between these two",
    )
    score.add_argument(
        "--gain", choices=["on", "off"], help="in place of the brightening that the model has"
    )
    score.add_argument(
        "--out", type=_path, metavar="DIR", help="for the report; default: the workdir"
    )
    score.add_argument(
        "--precision", default="auto", help="auto (the default), bfloat16 or float32"
    )
    score.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    _add_host_flags(score)

    predict = command("predict", "Find the joints in images and videos.")
    predict.add_argument(
        "inputs", nargs="+", type=_path, metavar="INPUT", help="images, videos or folders"
    )
    predict.add_argument(
        "--out", required=True, type=_path, metavar="DIR", help="for keypoints.json and overlays"
    )
    predict.add_argument("--checkpoint", metavar="DIR", help="default: a public ViTPose")
    predict.add_argument(
        "--boxes",
        metavar="FILE|whole",
        help="COCO results or annotations, or whole for crops of one person; default: the detector",
    )
    predict.add_argument("--modality", choices=["auto", *ALL_MODALITIES], default="auto")
    predict.add_argument(
        "--detect-every", type=int, metavar="FRAMES", help="in a video; default: as needed"
    )
    switch = partial(predict.add_argument, action=argparse.BooleanOptionalAction)
    switch("--overlays", default=True)
    switch("--smooth", default=True, help="the joints in a video")
    switch(
        "--flip-test", help="average with the mirror image; default: for images, and not for video"
    )
    predict.add_argument(
        "--precision", default="auto", help="auto (the default), bfloat16 or float32"
    )
    predict.add_argument("--json", action="store_true", help="print one JSON object")

    translate = command("translate", "Turn photographs into infrared-style images.")
    translate.add_argument(
        "inputs", nargs="+", type=_path, metavar="INPUT", help="images or folders"
    )
    translate.add_argument(
        "--out", required=True, type=_path, metavar="DIR", help="for a PNG of each, under its stem"
    )
    source = translate.add_mutually_exclusive_group()
    source.add_argument(
        "--checkpoint", type=_path, metavar="DIR", help="an ICSTN workdir or export"
    )
    source.add_argument(
        "--translator",
        default="heat",
        metavar="NAME",
        help="heat (the default), gray, or a mix A+B",
    )
    translate.add_argument(
        "--masks",
        metavar="FILE",
        help="COCO instances or results, or a folder of MSRS labels; default: the segmenter",
    )
    translate.add_argument(
        "--reference",
        type=_path,
        metavar="DIR",
        help="real infrared images of the same stems, to score against",
    )
    translate.add_argument("--json", action="store_true", help="print one JSON object")

    export = command(
        "export", "Write a model for other machines, with its skeleton and preprocessing."
    )
    export.add_argument(
        "--checkpoint",
        required=True,
        metavar="DIR",
        help="a workdir, a .pth file or a Hugging Face id",
    )
    export.add_argument(
        "--out",
        required=True,
        type=_path,
        metavar="PATH",
        help="a folder for model.FORMAT, or a file that ends in .onnx or .stablehlo",
    )
    export.add_argument(
        "--format",
        choices=["safetensors", "stablehlo", "onnx"],
        help="default: as --out ends, else safetensors",
    )
    export.add_argument(
        "--flip-test",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="average with the mirror image",
    )

    check = command("check", "Read your own labels, say what they hold, and list their faults.")
    check.add_argument("path", type=_path, metavar="PATH", help="an export's folder or label file")
    check.add_argument(
        "--sheet",
        type=_path,
        default=Path("labels_check.png"),
        metavar="FILE",
        help="for a picture of some labelled people; default: labels_check.png",
    )
    check.add_argument(
        "--images",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="decode each image too",
    )
    check.add_argument("--json", action="store_true", help="print one JSON object")

    compare = command("compare", "Put the scores of several runs in one table per data set.")
    compare.add_argument("workdirs", nargs="+", type=_path, metavar="DIR")
    form = compare.add_mutually_exclusive_group()
    form.add_argument("--format", choices=["terminal", "markdown", "csv"], default="terminal")
    form.add_argument("--json", action="store_true", help="print one JSON object")

    models = command("models", "List the architectures.")
    models.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _add_host_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--distributed", action="store_true", help="join the other tasks of a SLURM or MPI job"
    )
    group.add_argument(
        "--coordinator", metavar="HOST:PORT", help="without a scheduler: where host 0 listens"
    )
    group.add_argument(
        "--hosts", type=int, metavar="N", help="with --coordinator: how many there are"
    )
    group.add_argument(
        "--host", type=int, metavar="I", help="with --coordinator: which this is, from 0"
    )


def _means(text: str) -> tuple[float, float]:
    try:
        means = [float(part) for part in text.split(",")]
    except ValueError:
        means = []
    if len(means) not in (1, 2) or not all(0 < mean <= 255 for mean in means):
        raise argparse.ArgumentTypeError("give a mean above 0 and up to 255, or two, as in 0.3,3.2")
    return min(means), max(means)


def _path(text: str) -> Path:
    """Shells leave the `~` of `--out=~/folder` as it is."""
    return Path(text).expanduser()
