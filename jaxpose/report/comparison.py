"""Several runs' scores side by side, as in the MAPE paper's tables."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxpose.errors import UserError
from jaxpose.formats.files import read_json
from jaxpose.metrics.lighting import BINS
from jaxpose.metrics.multimodal import HEADLINES
from jaxpose.models.registry import name_of
from jaxpose.training.workdir import Workdir
from jaxpose.weights.card import ModelCard

type Result = dict[str, Any]

BASELINES = ("visible", "joint")
_DESCRIPTION = ("run", "method", "model", "input", "step")


def collect(folders: Sequence[Path]) -> list[Result]:
    """One result for each scoring that the workdirs hold."""
    results = [result for folder in folders for result in _results(folder)]
    for result in results:
        alike = [
            x
            for x in results
            if all(x[key] == result[key] for key in ("evaluation", "model", "input"))
        ]
        mean = "mmPCKh" if "mmPCKh" in result else "mmAP"
        for method in BASELINES:
            baselines = [x[mean] for x in alike if x["method"] == method and mean in x]
            if len(baselines) == 1 and result["method"] not in ("visible", method):
                result[f"over_{method}"] = result[mean] - baselines[0]
    return results


def tables(results: Sequence[Result]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """A title, a header and rows of text for each evaluation."""
    for title in dict.fromkeys(result["evaluation"] for result in results):
        rows = [result for result in results if result["evaluation"] == title]
        header = [name for name in _columns(rows) if name != "evaluation"]
        yield title, header, [[_text(name, row.get(name)) for name in header] for row in rows]


def as_markdown(title: str, header: list[str], rows: list[list[str]]) -> str:
    def plain(text: str) -> str:
        # An underscore within a word marks nothing up.
        return re.sub(r"[\\`*<>\[\]|&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

    lines = [map(plain, header), ["---"] * len(header), *(map(plain, row) for row in rows)]
    return f"**{plain(title)}**\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_csv(results: Sequence[Result]) -> str:
    def cell(value: Any) -> Any:
        # A spreadsheet would run such text as a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) else value

    writer = csv.DictWriter(text := io.StringIO(), _columns(results), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in results)
    return text.getvalue()


def other_masks(scores: dict[str, Any]) -> str:
    """The source of the synthetic views' masks, unless it is the labels themselves."""
    source = scores.get("masks", {}).get("source", "labels")
    return "" if source == "labels" else source


def protocol_notes(scores: dict[str, Any]) -> list[str]:
    """How a scoring departs from the data set's own protocol."""
    means = " to ".join(f"{mean:g}" for mean in dict.fromkeys(scores.get("darkened", ())))
    notes = [
        scores.get("start") and "before fine-tuning",
        means and f"darkened to a mean of {means}",
        "gain" in scores and f"gain {scores['gain']}",
        "unscored" in scores and f"without {' and '.join(scores['unscored'])}",
    ]
    return [str(note) for note in notes if note]


def _results(folder: Path) -> Iterator[Result]:
    workdir = Workdir(folder)
    if not workdir.run_file.exists():
        raise UserError(f"{folder} is not a workdir: it has no {workdir.run_file.name}.")
    if not (paths := sorted(workdir.evaluations.glob("*/scores.json"))):
        raise UserError(f"{folder} has no pose scores. Finish its training, or run eval on it.")
    run = workdir.read()
    model = ModelCard.from_json(run["card"]).model
    for path in paths:
        scores = read_json(path)
        # Scores on other labels, boxes or synthetic pictures do not belong in one table.
        marks = filter(
            None, [scores.get("translator"), other_masks(scores), scores.get("fingerprint")]
        )
        described = (
            str(folder),
            _method(run["config"]),
            name_of(model),
            "{}x{}".format(*model.input_size),
            scores["step"],
        )
        yield {
            "evaluation": ", ".join([path.parent.name, *marks]),
            **dict(zip(_DESCRIPTION, described, strict=True)),
            **{name: scores[name] for name in HEADLINES if scores.get(name) is not None},
            **{f"AP_v_{name}": scores[name].get("AP_v") for name in BINS if name in scores},
        }


def _method(config: dict[str, Any]) -> str:
    method = config["method"] + (
        "" if config.get("infrared_labels", True) else ", no infrared labels"
    )
    method += ", dark view" * config.get("dark_view", False)
    method += ", as printed" * (method == "mhfcl" and config["mfcl"]["fusion"] == "printed")
    if config["method"] != "mape":
        return method
    msbn, mal = config["msbn"], config["mal"]
    ablations = [
        "" if msbn["enabled"] else "no MSBN",
        "all BatchNorms" if msbn["enabled"] and msbn.get("scope") == "all" else "",
        mal["direction"].replace("both", "") if mal["weight"] else "no MAL",
    ]
    return ", ".join([method, *filter(None, ablations)])


def _columns(results: Sequence[Result]) -> list[str]:
    order = ["evaluation", *_DESCRIPTION, *HEADLINES, *(f"over_{name}" for name in BASELINES)]
    order += [f"AP_v_{name}" for name in BINS]
    return [name for name in order if any(name in result for result in results)]


def _text(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:+.1f}" if name.startswith("over_") else f"{value:.1f}"
    return "-" if value is None else str(value)
