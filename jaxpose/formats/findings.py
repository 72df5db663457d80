"""What reading some labels has found wrong, odd or missing in them."""

import collections
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxpose.errors import UserError

MOST_KEPT, MOST_SHOWN = 1000, 10

_MALFORMED = (ArithmeticError, AttributeError, IndexError, TypeError, ValueError, UserError)


@contextmanager
def naming(path: Path, place: str, format_name: str = "COCO") -> Generator[None]:
    """Turns whatever a malformed entry raises into a message that says where it is."""
    remedy = "Correct it, or export it again."
    try:
        yield
    except KeyError as error:
        raise UserError(
            f"{path}: {place} has no {error}, which {format_name}'s format needs. {remedy}"
        ) from error
    except _MALFORMED as error:
        cause = str(error).removesuffix(".")[:300]
        raise UserError(
            f"{path}: {place} is not in {format_name}'s format: {cause}. {remedy}"
        ) from error


def id_note(entry: Any) -> str:
    """For after an entry's place in its list, which a user would else take for its id."""
    return f" (id {entry['id']})" if isinstance(entry, dict) and "id" in entry else ""


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)  # these stop training and scoring
    fault_count: int = 0
    inspected: bool = False  # whether the checks beyond the format have been made
    warnings: list[str] = field(default_factory=list)
    derived: collections.Counter[str] = field(default_factory=collections.Counter)
    left_out: collections.Counter[str] = field(default_factory=collections.Counter)

    def fault(self, message: str) -> None:
        self.fault_count += 1
        if len(self.faults) < MOST_KEPT:
            self.faults.append(message)

    @contextmanager
    def collecting(self) -> Generator[None]:
        """A fault in one record does not hide those in the next."""
        try:
            yield
        except UserError as error:
            self.fault(str(error))

    def refuse_faults(self) -> None:
        if self.faults:
            more = self.fault_count - MOST_SHOWN
            rest = [f"There are {more:,} more, which `jaxpose check` lists."] * (more > 0)
            raise UserError("\n".join(self.faults[:MOST_SHOWN] + rest))
