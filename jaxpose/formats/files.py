"""Reading and writing whole files, with errors that name them."""

import json
import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from jaxpose.errors import UserError


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Save or fetch it again.") from error


def nearby_folders(root: Path) -> list[Path]:
    """It, and those up to two levels down."""
    return [root, *sorted(root.glob("*/")), *sorted(root.glob("*/*/"))]


def stamp(path: Path) -> tuple[int, int, int]:
    """It changes when the file does. Tools that copy files often keep the modification time."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_file(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def atomic_file(path: Path) -> Generator[BinaryIO]:
    """Whatever interrupts the writing, `path` holds the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_version(found: Any, known: int, path: Path) -> None:
    if found != known:
        raise UserError(
            f"{path} has format version {found}, and this jaxpose reads version {known}. "
            "Upgrade jaxpose."
        )
