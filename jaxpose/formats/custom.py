"""A user's own export, whose format is recognised from its files."""

import collections
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxpose.errors import UserError
from jaxpose.formats import label_studio
from jaxpose.formats.cameras import guess_camera
from jaxpose.formats.coco import coco_table, id_key
from jaxpose.formats.cvat import cvat_table
from jaxpose.formats.files import read_json, read_xml
from jaxpose.formats.findings import Findings
from jaxpose.formats.folder import MODALITY_WORDS, SPLIT_WORDS, Folder, words_of
from jaxpose.formats.holding_out import held_out
from jaxpose.formats.images import read_image
from jaxpose.formats.instances import number_in
from jaxpose.formats.record import Frame, People, Split
from jaxpose.formats.table import Table
from jaxpose.formats.yolo import read_description, yolo_table
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.modalities import MODALITIES, VISIBLE, camera_of

ALL = "all"

_SAMPLES, _MAJORITY = 24, 0.8


@dataclass(frozen=True)
class Export:
    """Each record has one frame, whose `tags` say whether its modality was `guessed`."""

    format_name: str
    files: list[Path]  # of labels
    splits: dict[str, Split]
    made_validation: bool
    findings: Findings

    def split(self, name: str) -> Split:
        if name != ALL and name not in self.splits:
            raise UserError(f"These labels have no {name} split, only {', '.join(self.splits)}.")
        if name != ALL:
            return self.splits[name]
        skeleton = next(iter(self.splits.values())).skeleton
        frames = [
            dataclasses.replace(frame, people=_reordered(frame.people, split.skeleton, skeleton))
            for split in self.splits.values()
            for frame in frames_of(split)
        ]
        return _split(skeleton, frames)


def frames_of(split: Split) -> list[Frame]:
    return [frame for record in split.records for frame in record.values()]


def with_modality(split: Split, modality: str) -> Split:
    """`modality` takes the place of every guess."""
    frames = [
        dataclasses.replace(x, tags=x.tags | {"modality": modality}) if x.tags["guessed"] else x
        for x in frames_of(split)
        if x.tags
    ]
    return _split(split.skeleton, frames)


def read_export(path: Path) -> Export:
    """`path` is its folder, or one of its label files. Faults are listed, not raised."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Give the folder of your export.")
    findings, nested = Findings(), path.parent.name.lower() == "annotations"
    folder = Folder(path if path.is_dir() else path.parents[nested])
    only = None if path.is_dir() else path.relative_to(folder.root).as_posix()
    tables = [*_tables(folder, only, findings)]
    if not tables:
        findings.refuse_faults()
        raise UserError(
            f"{path} holds no labels with joints. jaxpose reads COCO's JSON, YOLO pose with its "
            "data.yaml, CVAT's XML and Label Studio's JSON. Unzip the export, and give its folder."
        )
    if other := next((x for x in tables if x.format_name != tables[0].format_name), None):
        raise UserError(
            f"{tables[0].path} and {other.path} are in different formats. Give one of them in "
            "place of the folder, or move the other away."
        )
    fullest = max(tables, key=lambda table: len(table.skeleton))
    skeletons: dict[str, Skeleton] = {}
    by_split: dict[str, list[Frame]] = collections.defaultdict(list)
    for table in tables:
        if unknown := [x for x in table.skeleton.names if fullest.skeleton.find(x) is None]:
            findings.fault(
                f"{table.path} has the joints {unknown[:8]}, which {fullest.path.name} lacks. "
                "Joints are matched by name: use the same names in every file."
            )
            continue
        own = table.skeleton if len(table.skeleton) == len(fullest.skeleton) else fullest.skeleton
        for split, frame in _frames(table, folder, findings):
            people = _reordered(frame.people, table.skeleton, skeletons.setdefault(split, own))
            same = people is frame.people
            by_split[split].append(frame if same else dataclasses.replace(frame, people=people))
    _guess_modalities([x for frames in by_split.values() for x in frames], findings)
    if made := by_split.keys() == {"train"} and _hold_out(by_split):
        skeletons["validation"] = skeletons["train"]
    splits = {
        name: _split(skeletons[name], _checked_distinct(by_split[name], findings))
        for name in ("train", "validation", "test")
        if by_split.get(name)
    }
    return Export(tables[0].format_name, [x.path for x in tables], splits, made, findings)


def _tables(folder: Folder, only: str | None, findings: Findings) -> Iterator[Table]:
    jointless, found = [], False
    for name in [only] if only else folder.with_suffix(".json", ".xml", ".yaml", ".yml"):
        path, table, before = folder.root / name, None, findings.fault_count
        with findings.collecting():
            if path.suffix.lower() == ".xml":
                root = read_xml(path)
                table = cvat_table(path, root, findings) if root.tag == "annotations" else None
            elif path.suffix.lower() != ".json":
                fields = read_description(path)
                table = yolo_table(folder, name, fields, findings) if fields else None
            elif label_studio.is_export(document := read_json(path)):
                table = label_studio.label_studio_table(path, document, findings)
            elif isinstance(document, dict) and isinstance(document.get("annotations"), list):
                if any(isinstance(x, dict) and x.get("keypoints") for x in document["annotations"]):
                    table = coco_table(path, document, findings, published=False)
                else:
                    jointless.append(path)
        if table:
            if findings.fault_count == before:
                table.check(findings)
            found = True
            yield table
    for path in jointless:
        message = f"{path}: nobody has a labelled joint. It may hold boxes alone."
        if found:
            findings.warnings.append(f"{message} It is passed over.")
        else:
            findings.fault(f"{message} Export it again with keypoints.")


def _frames(table: Table, folder: Folder, findings: Findings) -> Iterator[tuple[str, Frame]]:
    labels = table.path.relative_to(folder.root).as_posix()
    meant = {
        kind: next((meanings[x] for x in words_of(labels)[::-1] if x in meanings), None)
        for kind, meanings in (("split", SPLIT_WORDS), ("modality", MODALITY_WORDS))
    }
    for listed, people in zip(table.images, table.people(findings), strict=True):
        name, split = listed.name, listed.split or meant["split"]
        if not listed.path:
            with findings.collecting():
                name = folder.find_image(name, labels, split) or name
        *places, file = name.lower().split("/")
        split = split or next((SPLIT_WORDS[x] for x in places if x in SPLIT_WORDS), "train")
        named = [str(listed.modality).lower(), *places[::-1]]
        modality = next(
            (MODALITY_WORDS.get(x, x) for x in map(camera_of, named) if x in MODALITY_WORDS),
            meant["modality"],
        )
        # An unlabelled joint's place means nothing, and each tool writes another.
        people.keypoints[people.keypoints[..., 2] <= 0] = 0
        known = (listed.image_id, number_in(file.rpartition(".")[0]), name)
        frame = Frame(
            image_id=next(x for x in known if x is not None),
            file_name=name,
            path=folder.root / name,
            size=listed.size,
            people=people,
            tags={"modality": modality, "guessed": modality is None},
        )
        yield split, frame


def _reordered(people: People, own: Skeleton, wanted: Skeleton) -> People:
    if own is wanted:
        return people
    padded = np.pad(people.keypoints, [(0, 0), (0, 1), (0, 0)])
    return dataclasses.replace(people, keypoints=padded[:, own.order_of(wanted, wanted.names)])


def _guess_modalities(frames: list[Frame], findings: Findings) -> None:
    """One camera is likelier than two, so a clear majority of a sample speaks for all."""

    def guess(frame: Frame) -> str | None:
        try:
            return guess_camera(read_image(frame.path)) if frame.path else None
        except UserError:
            return None  # the check of the images names it

    unknown = [frame for frame in frames if frame.tags and frame.tags["guessed"]]
    votes = collections.Counter(filter(None, map(guess, unknown[:: len(unknown) // _SAMPLES + 1])))
    usual = max(MODALITIES, key=votes.__getitem__) if votes else VISIBLE
    mixed = votes[usual] < _MAJORITY * votes.total()
    for frame in unknown:
        assert frame.tags
        frame.tags["modality"] = modality = (mixed and guess(frame)) or usual
        findings.derived[f"modalities, as {modality} from the pictures"] += 1


def _hold_out(by_split: dict[str, list[Frame]]) -> bool:
    frames = by_split["train"]
    posed = [frame.file_name for frame in frames if len(frame.people.posed)]
    if not (names := held_out(posed) if len(posed) > 1 else set()):
        return False
    by_split["train"] = [frame for frame in frames if frame.file_name not in names]
    by_split["validation"] = [frame for frame in frames if frame.file_name in names]
    return True


def _checked_distinct(frames: list[Frame], findings: Findings) -> list[Frame]:
    for name, count in collections.Counter(frame.file_name for frame in frames).items():
        if count > 1:
            findings.fault(
                f"{name} is listed {count} times in one split. List each image once, and keep one "
                "copy of each label file."
            )
    return frames


def _split(skeleton: Skeleton, frames: list[Frame]) -> Split:
    """Where several files have used one id, the images' names take the place of the ids."""
    frames = sorted(frames, key=lambda frame: frame.file_name)
    modalities = [(frame.tags or {})["modality"] for frame in frames]
    if len({*zip(modalities, (id_key(x.image_id) for x in frames), strict=True)}) < len(frames):
        frames = [dataclasses.replace(frame, image_id=frame.file_name) for frame in frames]
    return Split(
        skeleton=skeleton, records=[{m: x} for m, x in zip(modalities, frames, strict=True)]
    )
