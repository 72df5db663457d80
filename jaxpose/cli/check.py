"""`jaxpose check`. It imports neither JAX nor TFDS, so it starts at once."""

import argparse
import collections
import json
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxpose.cli.console import console, progress_bar
from jaxpose.errors import UserError
from jaxpose.formats.custom import ALL, Export, read_export
from jaxpose.formats.files import write_atomically
from jaxpose.formats.images import encode_png, is_our_png
from jaxpose.formats.inspection import inspect_images, inspect_labels, inspect_presence
from jaxpose.keypoints.skeleton import DEFAULT_SIGMA
from jaxpose.report.label_sheet import label_sheet


def run(arguments: argparse.Namespace) -> None:
    if (sheet := arguments.sheet).exists() and not is_our_png(sheet):
        raise UserError(f"{sheet} would be overwritten. Choose another --sheet.")
    try:
        export = read_export(arguments.path)
    except UserError as error:
        if arguments.json:
            faults = str(error).splitlines()
            print(json.dumps({"ok": False, "faults": faults, "fault_count": len(faults)}))
        raise
    inspect(export, [*export.splits] if arguments.images else [])
    if not arguments.images:
        inspect_presence(export)
    summary = describe(export) | {"sheet": _draw(export, sheet) if arguments.images else None}
    text = json.dumps(summary) if arguments.json else "\n".join(_lines(summary))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    if count := export.findings.fault_count:
        raise UserError(f"Faults in all: {count:,}. The first:\n{export.findings.faults[0]}")


def inspect(export: Export, decoded: Collection[str]) -> None:
    """`decoded` names the splits whose images are checked too."""
    export.findings.inspected = True
    inspect_labels(export)
    with progress_bar("Checking", "images") as progress:
        inspect_images(export, decoded, progress)


def require(export: Export, splits: Collection[str]) -> None:
    """The same checks, before training or scoring. They are made once."""
    if not export.findings.inspected:
        inspect(export, export.splits if ALL in splits else splits)
        export.findings.refuse_faults()
        console.print("\n".join(_notes(describe(export))) or "The labels have no faults.")


def describe(export: Export) -> dict[str, Any]:
    findings, splits = export.findings, {}
    for name, split in export.splits.items():
        frames = [item for record in split.records for item in record.items()]
        splits[name] = {
            "images": len(frames),
            "people": sum(len(frame.people.posed) for _, frame in frames),
            "modalities": collections.Counter(modality for modality, _ in frames),
        }
    skeletons = [split.skeleton for split in export.splits.values()][:1]
    names = [name for skeleton in skeletons for name in skeleton.names]
    return {
        "ok": not findings.faults,
        "format": export.format_name,
        "files": [str(path) for path in export.files],
        "splits": splits,
        "made_validation": export.made_validation,
        "joints": names,
        "flip_pairs": [
            (names[a], names[b]) for x in skeletons for a, b in enumerate(x.flip) if a < b
        ],
        "sigmas": [sigma for skeleton in skeletons for sigma in skeleton.sigmas],
        "derived": +findings.derived,
        "left_out": +findings.left_out,
        "warnings": findings.warnings,
        "faults": findings.faults,
        "fault_count": findings.fault_count,
    }


def _draw(export: Export, path: Path) -> str | None:
    picture = label_sheet(export.split(ALL)) if export.splits else None
    if picture is None:
        return None
    write_atomically(path, encode_png(picture))
    return str(path)


def _lines(summary: dict[str, Any]) -> list[str]:
    lines = [f"{summary['format']}: {', '.join(summary['files'])}"]
    for name, split in summary["splits"].items():
        images = ", ".join(
            f"{count:,} {modality}" for modality, count in split["modalities"].items()
        )
        lines.append(f"{name}: {split['people']:,} people; images: {images}")
    sigmas = summary["sigmas"]
    lines += [
        f"Joints: {', '.join(summary['joints'])}",
        f"Flip pairs: {', '.join(map(' and '.join, summary['flip_pairs'])) or 'none'}",
        f"OKS tolerances: COCO's by name, else {DEFAULT_SIGMA}; from {min(sigmas, default=0)} to "
        f"{max(sigmas, default=0)}",
        *_notes(summary),
        *(f"Fault: {fault}" for fault in summary["faults"]),
    ]
    if summary["sheet"]:
        lines.append(
            f"Look at {summary['sheet']}, to see that left and right are as you mean them."
        )
    return lines + ["No faults."] * summary["ok"]


def _notes(summary: dict[str, Any]) -> list[str]:
    made = "There is no validation split, so one is made of whole sequences, or of the end of one."
    return [
        *[made] * summary["made_validation"],
        *(f"Derived: {count:,} {what}" for what, count in summary["derived"].items()),
        *(f"Left out: {count:,} {what}" for what, count in summary["left_out"].items()),
        *(f"Warning: {warning}" for warning in summary["warnings"]),
    ]
