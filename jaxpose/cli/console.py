"""Messages and progress bars. They go to stderr, which leaves stdout to results."""

import logging
import sys
import time
import warnings
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

LOG_FILE_SECONDS = 30  # between progress lines, where there is no terminal to redraw

# File names are text, never markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


_HANDLER = _Say()


def show_logs() -> None:
    for name in ("jaxpose", "datasets_tfds"):
        logger = logging.getLogger(name)
        logger.addHandler(_HANDLER)
        logger.propagate = False
        logger.setLevel(logging.INFO)
    # Orbax and TFDS log routine matters as warnings, and tracebacks of errors that they also raise.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    # After one write of a checkpoint fails, each of its other writes reports that it was abandoned.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
    sys.unraisablehook = _report_unless_abandoned
    # JAX compiles without its cache when that is damaged or full, so there is nothing to do.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _report_unless_abandoned(failure: Any) -> None:
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    """To stdout, at its full width: a cut number would mislead."""
    table = Table(*header, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(title, table)


def duration(seconds: float) -> str:
    for unit, size in (("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"


@contextmanager
def progress_bar(title: str, unit: str) -> Generator[Callable[..., None]]:
    """Yields `update(done, total, note="")`. The bar appears at the first update."""
    bar = Progress(
        TextColumn(title, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    printed = float("-inf")

    def update(done: int, total: int, note: str = "") -> None:
        nonlocal printed
        if not bar.tasks:
            bar.add_task("", completed=done, total=total)
            if console.is_terminal:
                bar.start()
        task = bar.tasks[0]
        text = ", ".join(filter(None, [note, f"{task.speed:.1f} {unit}/s" if task.speed else ""]))
        bar.update(task.id, completed=done, description=text)
        if not console.is_terminal and (
            done == total or time.monotonic() - printed > LOG_FILE_SECONDS
        ):
            left = f"{duration(task.time_remaining)} left" if task.time_remaining else ""
            console.print(", ".join(filter(None, [f"{title} {done}/{total}", text, left])))
            printed = time.monotonic()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
