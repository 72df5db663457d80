"""`jaxpose translate`."""

import argparse
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpose.cli.console import console, print_table, progress_bar
from jaxpose.errors import UserError
from jaxpose.formats.files import write_atomically
from jaxpose.formats.images import encode_png, is_our_png, luma, read_image, to_photograph
from jaxpose.formats.instances import Picture
from jaxpose.formats.pairs import Pair, by_name, matches, names_in, read_heat
from jaxpose.inference.translation import SEGMENTER, Learned, open_masks, open_translator
from jaxpose.infrared import heat_levels
from jaxpose.infrared.levels import HOT
from jaxpose.infrared.views import ViewMaker
from jaxpose.metrics import pictures
from jaxpose.report.contact_sheet import MOST_ROWS, contact_sheet, sheet_row
from jaxpose.report.page import SHEET, SUMMARY, quality_table


class _Outcome(NamedTuple):
    hot: bool  # whether its masks show a person or an animal
    scores: dict[str, dict[str, float]] | None = None  # by what was scored
    moments: tuple[float, ...] = ()  # the reference's mean and variance
    row: np.ndarray | None = None


def run(arguments: argparse.Namespace) -> None:
    out, reference = arguments.out, arguments.reference
    photographs = _inputs(arguments.inputs, out)
    references = matches(photographs, reference) if reference else {}
    _check_outputs(out, photographs, references)
    if arguments.checkpoint:
        translator = Learned(arguments.checkpoint)
    else:
        translator = open_translator(arguments.translator)
    masks = open_masks(arguments.masks or SEGMENTER) if heat_levels(translator) else None
    if arguments.masks and not masks:
        raise UserError("This translator reads no masks: leave out --masks.")
    summary = translate(ViewMaker(translator, masks), photographs, references, out)
    if arguments.json:
        print(json.dumps(summary))
    elif "PSNR" in summary:
        show(summary)
    if failed := summary["failed"]:
        raise UserError("\n".join([f"{len(failed)} of the images were left out:", *failed]))


def translate(
    maker: ViewMaker, photographs: dict[str, Path], references: dict[str, Path], out: Path
) -> dict[str, Any]:
    """Writes a PNG for each name, and a summary. A bad image is listed, and the rest go on."""
    if maker.masks:
        maker.masks.check([Picture(name) for name in photographs])
    if (out / SHEET).exists() and is_our_png(out / SHEET):
        (out / SHEET).unlink()  # it shows an earlier run
    names = [*photographs]
    shown = {names[i] for i in np.linspace(0, len(names) - 1, MOST_ROWS).round().astype(int)}

    def attempt(name: str) -> _Outcome | UserError:
        try:
            return _one(maker, name, photographs[name], references.get(name), out, name in shown)
        except UserError as error:
            return error

    failed, outcomes, threads = [], {}, min(os.process_cpu_count() or 1, 8)
    with ThreadPoolExecutor(threads) as pool, progress_bar("Translating", "images") as progress:
        for done, outcome in enumerate(pool.map(attempt, names, buffersize=threads), 1):
            if isinstance(outcome, UserError):
                failed.append(str(outcome))
            else:
                outcomes[names[done - 1]] = outcome
            progress(done, len(names))
    summary = {
        "translator": maker.translator.identity,
        "masks": maker.masks and maker.masks.identity,
        "images": len(outcomes),
        "images_with_people": sum(x.hot for x in outcomes.values()) if maker.masks else None,
        "failed": failed,
    }
    if rows := [x.row for x in outcomes.values() if x.row is not None]:
        write_atomically(out / SHEET, encode_png(contact_sheet(rows)))
    if outcomes and references:
        summary |= _scores([*outcomes.values()], [references[name] for name in outcomes])
    write_atomically(out / SUMMARY, json.dumps(summary, indent=1))
    console.print(f"Wrote {summary['images']} images to {out}" + f", with {SHEET}" * bool(rows))
    if maker.masks:
        console.print(
            f"The masks show people or animals in {summary['images_with_people']} of them."
        )
    return summary


def show(summary: dict[str, Any]) -> None:
    print_table(f"Against {summary['images']} real infrared images", *quality_table(summary))


def _one(
    maker: ViewMaker, name: str, path: Path, reference: Path | None, out: Path, shown: bool
) -> _Outcome:
    if reference:
        photograph, real = Pair(name, path, reference).pictures()
        if min(real.shape) < pictures.WINDOW:
            raise UserError(f"{path} is too small for SSIM's window of {pictures.WINDOW} pixels.")
    else:
        photograph = to_photograph(read_image(path))
    people = maker.people(photograph, Picture(name))
    view = maker(photograph, people, path.name)
    write_atomically(out / f"{name}.png", encode_png(view))
    hot = people.levels is not None and HOT in people.levels
    if not reference:
        return _Outcome(hot)
    rivals = {"translated": view * np.float32(1 / 255), "gray": luma(photograph)}
    if isinstance(maker.translator, Learned) and maker.translator.heat_levels:
        rivals["cstm"] = maker.translator.translate(photograph, None)
    return _Outcome(
        hot,
        {rival: pictures.quality(x, real) for rival, x in rivals.items()},
        (float(real.mean()), float(real.var())),
        sheet_row(photograph, people.levels, rivals["translated"], real) if shown else None,
    )


def _scores(outcomes: Sequence[_Outcome], references: Sequence[Path]) -> dict[str, Any]:
    level = pictures.best_flat_level(*np.transpose([x.moments for x in outcomes]))
    rows = [
        (outcome.scores or {}) | {"flat": pictures.quality(np.full_like(real, level / 255), real)}
        for outcome, real in zip(outcomes, map(read_heat, references), strict=True)
    ]
    means: dict[str, Any] = {
        rival: {name: float(np.mean([row[rival][name] for row in rows])) for name in scores}
        for rival, scores in rows[0].items()
    }
    means["flat"]["level"] = level
    return means.pop("translated") | means


def _inputs(paths: Sequence[Path], out: Path) -> dict[str, Path]:
    named = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        if path.is_dir() and path.resolve() == out.resolve():
            raise UserError(f"{out} is an input. Choose another --out.")
        if path.is_dir():
            named += [x for x in names_in(path) if not _is_result(x[1], out)]
        else:
            named.append((path.stem, path))
    if not named:
        raise UserError(f"All the images are earlier results in {out}. Choose another --out.")
    return by_name(named)


def _is_result(path: Path, out: Path) -> bool:
    return path.resolve().is_relative_to(out.resolve()) and is_our_png(path)


def _check_outputs(out: Path, photographs: dict[str, Path], references: dict[str, Path]) -> None:
    """Only an earlier translation may be replaced, and only if this one does not read it."""
    read = {path.resolve() for path in (*photographs.values(), *references.values())}
    targets = [out / f"{name}.png" for name in photographs]
    if out / SHEET in targets:
        raise UserError(f"An input's translation would be named {SHEET}. Rename that input.")
    taken = [
        path
        for path in targets + [out / SHEET] * bool(references)
        if path.exists() and (path.resolve() in read or not is_our_png(path))
    ]
    if (summary := out / SUMMARY).exists() and b'"translator"' not in summary.read_bytes():
        taken.append(summary)
    if taken:
        raise UserError(f"{taken[0]} would be overwritten. Choose another --out.")
