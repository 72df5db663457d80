"""A validation split for an export that has none. Frames of one video stay on one side."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence

from jaxpose.formats.folder import MODALITY_WORDS, folded

SHARE, MOST_SHARE = 0.15, 0.35


def scene_of(name: str) -> str:
    """The same for both modalities of a pair, and for Roboflow's altered copies of one image."""
    stem = re.sub(r"_[a-z]{3,4}\.rf\.\w+$", "", folded(name).rpartition(".")[0])
    return re.sub("[a-z]+", lambda word: "" if word[0] in MODALITY_WORDS else word[0], stem)


def held_out(names: Sequence[str]) -> set[str]:
    """Whole sequences where they fit, and else the end of one."""
    sequences: dict[str, dict[tuple[int, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        # A sequence is a name without its last number.
        match = re.fullmatch(r"(.*?)(\d{1,18})(\D*)", scene := scene_of(name), re.DOTALL)
        sequence, number = (f"{match[1]}#{match[3]}", int(match[2])) if match else (scene, 0)
        sequences[sequence][number, scene].append(name)
    drawn = sorted(sequences, key=lambda name: zlib.crc32(name.encode(errors="replace")))
    members = [[x for group in sequences[name].values() for x in group] for name in drawn]
    chosen: list[str] = []
    for group in members:
        if len(chosen) < SHARE * len(names) and len(chosen) + len(group) <= MOST_SHARE * len(names):
            chosen += group
    if len(chosen) >= SHARE / 2 * len(names):
        return set(chosen)
    smallest = min((group for group in members if group[0] not in chosen), key=len)
    if len(chosen) + len(smallest) <= len(names) / 2:
        return {*chosen, *smallest}
    scenes = max(sequences.values(), key=len)
    count = min(max(round(SHARE * len(scenes)), 1), len(scenes) - 1)
    return {*chosen, *(x for key in sorted(scenes)[len(scenes) - count :] for x in scenes[key])}
