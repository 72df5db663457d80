"""Reading and writing whole files, with errors that name them."""

import json
import os
import stat
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import filelock
import numpy as np

from jaxpose.errors import UserError

MOST_BYTES, MOST_NESTING = 2 << 30, 64

_CHUNK_BYTES = 1 << 20
_NO_MARKS = bytes(set(range(256)).difference(b'"[]{}'))
_STEPS = np.int8([(byte in b"[{") - (byte in b"]}") for byte in range(256)])


def read_bytes(path: Path, most: int = MOST_BYTES) -> bytes:
    with opened(path, most) as file:
        return file.read()


def read_text(path: Path, most: int = MOST_BYTES) -> str:
    try:
        return read_bytes(path, most).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from error


def read_json(path: Path) -> Any:
    _check_nesting(path)
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Save or fetch it again.") from error


def read_xml(path: Path) -> ElementTree.Element:
    parser = ElementTree.XMLParser(target=_PlainTree(path))
    try:
        with opened(path) as file:
            parser.feed(file.read(_CHUNK_BYTES).lstrip())
            while chunk := file.read(_CHUNK_BYTES):
                parser.feed(chunk)
        return parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}. Export it again.") from error


@contextmanager
def opened(path: Path, most: int = MOST_BYTES) -> Generator[BinaryIO]:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise UserError(f"{path} is not a file. Check the path.")
        if status.st_size > most:
            raise UserError(f"{path} is larger than the limit of {most:,} bytes. Split it.")
        file = path.open("rb")
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', error)}. Check the path.") from error
    with file:
        yield file


def _check_nesting(path: Path) -> None:
    """Before parsing, which would take the memory first."""
    depth, quotes, held = 0, 0, b""
    with opened(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            text = (held + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
            held = b"\\" * text.endswith(b"\\")
            marks = np.frombuffer(text.translate(None, _NO_MARKS), np.uint8)
            quoted = np.cumsum(marks == ord('"'), dtype=np.int32) + quotes
            depths = depth + np.cumsum(_STEPS[marks] * (quoted % 2 == 0), dtype=np.int32)
            if depths.max(initial=0) > MOST_NESTING:
                raise too_deep(path)
            depth, quotes = (
                (int(depths[-1]), int(quoted[-1]) % 2) if len(marks) else (depth, quotes)
            )


class _PlainTree(ElementTree.TreeBuilder):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._depth = path, 0

    def doctype(self, *_: Any) -> None:
        raise UserError(f"{self._path} has a DOCTYPE, whose entities could be endless. Remove it.")

    def start(self, tag: str, attrs: dict[str, str], /) -> ElementTree.Element:
        self._depth += 1
        if self._depth > MOST_NESTING:
            raise too_deep(self._path)
        return super().start(tag, attrs)

    def end(self, tag: str, /) -> ElementTree.Element:
        self._depth -= 1
        return super().end(tag)


def too_deep(path: Path) -> UserError:
    return UserError(f"{path} is nested past the limit of {MOST_NESTING} levels. Export it again.")


def nearby_folders(root: Path) -> list[Path]:
    """It, and those up to two levels down."""
    return [root, *sorted(root.glob("*/")), *sorted(root.glob("*/*/"))]


def nearby_json(root: Path) -> list[Path]:
    return [path for folder in nearby_folders(root) for path in sorted(folder.glob("[!.]*.json"))]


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


@contextmanager
def locked(path: Path, refusal: str, wait: bool = False) -> Generator[None]:
    """The lock ends with its process, however that ends."""
    lock = filelock.FileLock(path, blocking=wait)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(refusal) from error
    try:
        yield
    finally:
        lock.release()


def check_version(found: Any, known: int, path: Path) -> None:
    if found != known:
        raise UserError(
            f"{path} has format version {found}, and this jaxpose reads version {known}. "
            "Upgrade jaxpose."
        )
