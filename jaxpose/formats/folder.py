"""A user's folder of images and labels, in which names are found whatever their letter case."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from jaxpose.errors import UserError
from jaxpose.formats.images import SUFFIXES
from jaxpose.modalities import INFRARED, VISIBLE

MOST_FILES, MOST_DEPTH = 5_000_000, 16

SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), "validation")
MODALITY_WORDS = dict.fromkeys(("visible", "vis", "rgb"), VISIBLE)
MODALITY_WORDS |= dict.fromkeys(("infrared", "ir", "thermal", "lwir"), INFRARED)


def folded(name: str) -> str:
    """macOS stores an accent apart from its letter, and Windows has its own slash."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def words_of(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


class Folder:
    """Hidden files, and jaxpose's own workdirs and predictions, are passed over."""

    def __init__(self, root: Path) -> None:
        self.root, self.names = root, []
        seen = set()
        for place, folders, files in os.walk(root, followlinks=True):
            within, real = os.path.relpath(place, root), os.path.realpath(place)
            ours = within != "." and not {"run.json", "keypoints.json"}.isdisjoint(files)
            if real in seen or (ours and _holds_results(Path(place))):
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
            parts = folded(name).rpartition(".")[0].split("/")
            for start in range(len(parts)):
                endings["/".join(parts[start:])].append(name)
        return endings

    def find_image(self, listed: str, labels: str, split: str | None = None) -> str | None:
        """The image that the file `labels` means: the most alike in name, and then the nearest."""
        stem, dot, suffix = (wanted := folded(listed)).rpartition(".")
        parts = (stem if dot + suffix in SUFFIXES else wanted).split("/")
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        # Label Studio puts a random prefix before an upload's name.
        endings.append(re.sub("^[0-9a-f]{8}-", "", parts[-1]))
        found = next((self._by_ending[x] for x in endings if x in self._by_ending), [])
        if len(found) < 2:
            return found[0] if found else None
        hints = _meanings(labels) | {split}
        modality = next((x for x in hints if x == INFRARED), VISIBLE)

        def rank(name: str) -> tuple[int, ...]:
            shared = PurePosixPath(posixpath.commonpath([name, labels])).parts
            said = _meanings(name.rpartition("/")[0])
            exact = folded(name).endswith(dot + suffix)
            return len(shared), len(said & hints), modality in said, exact, -name.count("/")

        best, second, *_ = sorted(found, key=rank, reverse=True)
        if rank(best) == rank(second):
            raise UserError(
                f"{self.root / labels}: {listed} could be {best} or {second}. "
                "Name it with its folder, or move one away."
            )
        return best


def _meanings(name: str) -> set[str | None]:
    return {SPLIT_WORDS.get(x) or MODALITY_WORDS.get(x) or x for x in words_of(name)}


def _holds_results(folder: Path) -> bool:
    return (folder / "checkpoints").is_dir() or any(folder.glob("*_pose.*"))
