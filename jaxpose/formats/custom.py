"""A user's own export, whose format is recognised from its files."""

import collections
import dataclasses
import re
import zlib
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
from jaxpose.formats.folder import Folder, meanings_of, stem_of, words_of
from jaxpose.formats.holding_out import held_out, scene_of
from jaxpose.formats.images import read_image
from jaxpose.formats.instances import number_in
from jaxpose.formats.record import Frame, People, Split
from jaxpose.formats.table import Table
from jaxpose.formats.yolo import read_description, yolo_table
from jaxpose.keypoints.skeleton import Skeleton
from jaxpose.modalities import MODALITIES, VISIBLE, camera_of

ALL = "all"

_SAMPLES, _MAJORITY = 32, 0.9
_OF_LABELS = re.compile(
    rb'"(images|annotations?(_id)?|licenses|info)"|<annotations|kpt_shape|^\s*$'
)


@dataclass(frozen=True)
class Export:
    """Each record has one frame, whose `tags` hold its modality too."""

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


def modalities_of(split: Split) -> list[str]:
    present = {modality for record in split.records for modality in record}
    return [modality for modality in MODALITIES if modality in present]


def with_modality(split: Split, modality: str) -> Split:
    tags = {"modality": modality}
    return _split(split.skeleton, [dataclasses.replace(x, tags=tags) for x in frames_of(split)])


def folder_of(path: Path) -> Folder:
    nested = path.parent.name.lower() == "annotations"
    return Folder(path if path.is_dir() else path.parents[nested])


def read_export(path: Path) -> Export:
    """`path` is its folder, or one of its label files. Faults are listed, not raised."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Give the folder of your export.")
    findings, folder = Findings(), folder_of(path)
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
        # A results file follows its split's own order of joints, where the format has one.
        ordered = (
            len(table.skeleton) == len(fullest.skeleton) and table.format_name != label_studio.NAME
        )
        own = table.skeleton if ordered else fullest.skeleton
        for split, frame in _frames(table, folder, findings):
            people = _reordered(frame.people, table.skeleton, skeletons.setdefault(split, own))
            same = people is frame.people
            by_split[split].append(frame if same else dataclasses.replace(frame, people=people))
    _guess_modalities(every := [x for frames in by_split.values() for x in frames], findings)
    if not only:
        unnamed = set(folder.images).difference(frame.file_name for frame in every)
        findings.left_out["images that no label names"] += len(unnamed)
    if made := by_split.keys() == {"train"} and _hold_out(by_split):
        skeletons["validation"] = skeletons["train"]
    splits = {
        name: _split(skeletons[name], _checked_distinct(by_split[name], findings))
        for name in ("train", "validation", "test")
        if by_split.get(name)
    }
    return Export(tables[0].format_name, [x.path for x in tables], splits, made, findings)


def _tables(folder: Folder, only: str | None, findings: Findings) -> Iterator[Table]:
    unusable, found = [], False
    for name in [only] if only else folder.with_suffix(".json", ".xml", ".yaml", ".yml"):
        before = findings.fault_count
        try:
            table = _table(folder, name, findings)
        except _Jointless as error:
            unusable.append(str(error))
        except UserError as error:
            if findings.fault_count == before:
                (findings.fault if _holds_labels(folder.root / name) else unusable.append)(
                    str(error)
                )
        else:
            if table and findings.fault_count == before:
                table.check(findings)
            found |= bool(table)
            yield from filter(None, [table])
    for message in unusable:
        if found:
            findings.warnings.append(f"{message} This file is passed over.")
        else:
            findings.fault(message)


class _Jointless(UserError):
    """COCO's own folder has such files beside the keypoints."""


def _table(folder: Folder, name: str, findings: Findings) -> Table | None:
    if (path := folder.root / name).suffix.lower() == ".xml":
        root = read_xml(path)
        return cvat_table(path, root, findings) if root.tag == "annotations" else None
    if path.suffix.lower() != ".json":
        fields = read_description(path)
        return yolo_table(folder, name, fields, findings) if fields else None
    if label_studio.is_export(document := read_json(path)):
        return label_studio.label_studio_table(path, document, findings)
    if not isinstance(document, dict) or not isinstance(document.get("annotations"), list):
        return None
    if not any(isinstance(x, dict) and x.get("keypoints") for x in document["annotations"]):
        raise _Jointless(
            f"{path}: nobody has a labelled joint. It may hold boxes alone: if so, export it again "
            "with keypoints."
        )
    return coco_table(path, document, findings, published=False)


def _holds_labels(path: Path) -> bool:
    """Whether a file that cannot be read seems meant to."""
    try:
        with path.open("rb") as file:
            return bool(_OF_LABELS.search(file.read(4096)))
    except OSError:
        return True


def _frames(table: Table, folder: Folder, findings: Findings) -> Iterator[tuple[str, Frame]]:
    labels, top = table.path.relative_to(folder.root), folder.root.resolve().name
    # A file's name may say more than a folder's, as in person_keypoints_val2017.
    of_labels = "/".join([*labels.parent.parts, *words_of(labels.stem)])
    source, strays = labels.as_posix(), []
    for listed, people in zip(table.images, table.people(findings), strict=True):
        name = listed.name
        if not listed.found:
            try:
                name = folder.find_image(name, source, listed.subset) or name
            except UserError as error:
                findings.fault(str(error))
            strays += [f"{name} for {listed.name}"] * _strays(listed.name, name)
        of_image = name.rpartition("/")[0]
        split = meanings_of(f"{top}/{of_image}/{of_labels}/{listed.subset}")[0]
        modality = meanings_of(
            f"{top}/{of_labels}/{of_image}/{camera_of(str(listed.modality or ''))}"
        )[1]
        # An unlabelled joint's place means nothing, and each tool writes another.
        people.keypoints[people.keypoints[..., 2] <= 0] = 0
        if (image_id := listed.image_id) is None:
            image_id = number_in(stem_of(name).rpartition("/")[2])
        frame = Frame(
            image_id=name if image_id is None else image_id,
            file_name=name,
            path=folder.root / name,
            size=listed.size,
            people=people,
            tags={"modality": modality},
        )
        yield split or "train", frame
    if strays:
        findings.warnings.append(
            f"{table.path}: {len(strays):,} images are found only under another folder or suffix, "
            f"such as {strays[0]}. See that they are the right ones."
        )


def _strays(listed: str, found: str) -> bool:
    (*wanted, name), (*places, file) = (x.lower().split("/") for x in (listed, found))
    uploaded = "upload" in wanted
    moved = bool(wanted and places) and wanted[-1] not in (".", places[-1]) and not uploaded
    return moved or ("." in name and name.rpartition(".")[2] != file.rpartition(".")[2])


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

    unknown = [frame for frame in frames if frame.tags and not frame.tags["modality"]]
    drawn = sorted(unknown, key=lambda x: zlib.crc32(x.file_name.encode(errors="replace")))
    votes = collections.Counter(filter(None, map(guess, drawn[:_SAMPLES])))
    usual = max(MODALITIES, key=votes.__getitem__) if votes else VISIBLE
    mixed = votes[usual] < _MAJORITY * votes.total()
    if len(votes) > 1:
        findings.warnings.append(
            f"The images look partly visible and partly infrared, and are taken as "
            f"{'each looks' if mixed else usual}. Folders named visible and infrared settle that."
        )
    for frame in unknown:
        assert frame.tags
        frame.tags["modality"] = modality = (mixed and guess(frame)) or usual
        findings.derived[f"modalities, as {modality} from the pictures"] += 1


def _hold_out(by_split: dict[str, list[Frame]]) -> bool:
    frames = by_split["train"]
    posed = collections.defaultdict(list)
    for frame in (frame for frame in frames if len(frame.people.posed)):
        posed[(frame.tags or {})["modality"]].append(frame.file_name)
    groups = [*posed.values()]
    # Pairs stay together. Unpaired modalities each give their share.
    if len(groups) > 1 and not set(map(scene_of, groups[0])).isdisjoint(map(scene_of, groups[1])):
        groups = [groups[0] + groups[1]]
    if not (names := {name for group in groups if len(group) > 1 for name in held_out(group)}):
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
