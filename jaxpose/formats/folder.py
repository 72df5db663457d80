"""A user's folder of images and labels, in which names are found whatever their letter case."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from jaxpose.errors import UserError
from jaxpose.formats.images import SUFFIXES
from jaxpose.modalities import INFRARED, VISIBLE

MOST_FILES, MOST_DEPTH = 5_000_000, 16

UPLOAD_PREFIX = r"(?<![^/])[0-9a-f]{8}-"

SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), "validation")
MODALITY_WORDS = dict.fromkeys(("visible", "vis", "rgb"), VISIBLE)
MODALITY_WORDS |= dict.fromkeys(("infrared", "ir", "thermal", "lwir"), INFRARED)
_FILLERS = ("image", "images", "img", "imgs", "frames", "labels", "annotations", "set", "data")


def folded(name: str) -> str:
    """macOS stores an accent apart from its letter, and Windows has its own slash."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def stem_of(name: str) -> str:
    """Folded, and without an image's suffix."""
    stem, dot, suffix = (whole := folded(name).removeprefix("./")).rpartition(".")
    return stem if dot + suffix in SUFFIXES else whole


def endings_of(path: str) -> list[str]:
    """From the whole of it down to its last part."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def words_of(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


@lru_cache(1024)
def meanings_of(folders: str) -> tuple[str | None, str | None]:
    """The split and the modality that a path names, by folders such as `val2017` or `ir_images`."""
    split = modality = None
    for folder in folders.split("/"):
        words = [x for x in words_of(folder) if x not in _FILLERS]
        if all(x in SPLIT_WORDS or x in MODALITY_WORDS for x in words):
            for word in words:
                split, modality = SPLIT_WORDS.get(word, split), MODALITY_WORDS.get(word, modality)
    return split, modality


class Folder:
    """Hidden files, and jaxpose's own workdirs, are passed over."""

    def __init__(self, root: Path) -> None:
        self.root, self.names = root, []
        seen = set()
        for place, folders, files in os.walk(root, followlinks=True):
            within, real = os.path.relpath(place, root), os.path.realpath(place)
            if real in seen or (within != "." and {"run.json", ".lock"} <= {*files}):
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(x for x in folders if not x.startswith((".", "__")))
            start = "" if within == "." else within.replace(os.sep, "/") + "/"
            self.names += [start + name for name in sorted(files) if not name.startswith(".")]
            if len(self.names) > MOST_FILES or start.count("/") > MOST_DEPTH:
                raise UserError(
                    f"{root} holds more than {MOST_FILES:,} files or {MOST_DEPTH} levels of "
                    "folders. Give the folder of one export."
                )

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [name for name in self.names if name.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> list[str]:
        return self.with_suffix(*SUFFIXES)

    @cached_property
    def by_folded_name(self) -> dict[str, str]:
        return {folded(name): name for name in self.names}

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        endings = defaultdict(list)
        for name in self.images:
            for ending in endings_of(stem_of(name)):
                endings[ending].append(name)
        return endings

    @cached_property
    def _by_upload(self) -> dict[str, list[str]]:
        uploads = defaultdict(list)
        for name in self.images:
            uploads[_as_uploaded(endings_of(stem_of(name))[-1])].append(name)
        return uploads

    def find_image(self, listed: str, labels: str, hint: str = "") -> str | None:
        """The image that the file `labels` means: the most alike in name, and then the nearest.

        `hint` is a subset's name, which may be a folder's too.
        """
        near = posixpath.dirname(labels)
        for place in (f"images/{hint}/{listed}", f"images/{listed}", listed):
            if name := self.by_folded_name.get(folded(f"{near}/{place}").lstrip("/")):
                return name
        endings = endings_of(stem_of(listed))
        found = next((self._by_ending[x] for x in endings if x in self._by_ending), None)
        found = found or self._by_upload.get(_as_uploaded(endings[-1]), [])
        if len(found) < 2:
            return found[0] if found else None
        hints = _meanings(f"{labels} {hint}")
        modality = INFRARED if INFRARED in hints else VISIBLE

        def rank(name: str) -> tuple[int, ...]:
            shared = PurePosixPath(posixpath.commonpath([name, labels])).parts
            said = _meanings(posixpath.dirname(name))
            exact = folded(name).endswith(folded(PurePosixPath(listed).suffix))
            return len(shared), len(said & hints), modality in said, exact, -name.count("/")

        best, second, *_ = sorted(found, key=rank, reverse=True)
        if rank(best) == rank(second):
            raise UserError(
                f"{self.root / labels}: {listed} could be {best} or {second}. "
                "Name it with its folder, or move one away."
            )
        return best


def _meanings(name: str) -> set[str]:
    return {SPLIT_WORDS.get(x) or MODALITY_WORDS.get(x) or x for x in words_of(name)}


def _as_uploaded(stem: str) -> str:
    """Label Studio puts a random prefix before an upload's name, and drops its odd characters."""
    return re.sub(rf"{UPLOAD_PREFIX}|[^-\w.]", "", stem.replace(" ", "_"))
