"""A validation split for an export that has none. Frames of one video stay on one side."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence

from jaxpose.formats.folder import MODALITY_WORDS, UPLOAD_PREFIX, stem_of

SHARE, MOST_SHARE = 0.15, 0.35


def scene_of(name: str) -> str:
    """The same for both modalities of a pair, and for Roboflow's altered copies of one image."""
    stem = re.sub(rf"{UPLOAD_PREFIX}|(_[a-z]{{3,4}})?\.rf\.\w+$", "", stem_of(name))
    return re.sub("[a-z]+", lambda word: "" if word[0] in MODALITY_WORDS else word[0], stem)


def held_out(names: Sequence[str]) -> set[str]:
    """Whole sequences where they fit, and else the end of one."""
    sequences = _sequences(names)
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


def _sequences(names: Sequence[str]) -> dict[str, dict[tuple[int, str], list[str]]]:
    """Names by sequence, and then by frame."""
    by_shape = defaultdict(list)
    for name in names:
        parts = re.split("([0-9]{1,18})", scene := scene_of(name))
        by_shape[tuple(parts[::2])].append((name, scene, parts))
    sequences: dict[str, dict[tuple[int, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for shape, alike in by_shape.items():
        # The frame's number is the last that counts up, unlike a size's or a camera's.
        places = range(1, 2 * len(shape) - 1, 2)
        counts = {i: min(len({parts[i] for _, _, parts in alike}), 3) for i in places}
        place = max(places[::-1], key=counts.__getitem__, default=None)
        for name, scene, parts in alike:
            sequence = "#".join(["".join(parts[:place]), *shape]) if place else scene
            sequences[sequence][int(parts[place]) if place else 0, scene].append(name)
    return sequences
