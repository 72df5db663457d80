"""RAI-MM: real visible and thermal pairs, labelled per modality, for scoring only."""

from pathlib import Path

from datasets_tfds.builder import PoseBuilder
from jaxpose.errors import UserError
from jaxpose.formats.coco import id_key, read_coco
from jaxpose.formats.record import Record, Split
from jaxpose.keypoints.skeleton import COCO
from jaxpose.metrics.lighting import DAY_AND_NIGHT
from jaxpose.modalities import INFRARED, VISIBLE

_FILES = {
    VISIBLE: ("annotations/person_keypoints.json", "images/vis"),
    INFRARED: ("annotations/person_keypoints_ir.json", "images/ir"),
}


class RaiMm(PoseBuilder):
    SPLITS = ("test",)
    LIGHTING = DAY_AND_NIGHT
    DESCRIPTION = (
        "RAI-MM's folder holds annotations/person_keypoints.json with the images in images/vis/, "
        "and annotations/person_keypoints_ir.json with those in images/ir/."
    )
    CITATION = """@inproceedings{xia2025mape,
  title={Bridging the Modality Gap: Advancing Multimodal Human Pose Estimation with
    Modality-Adaptive Pose Estimator and Novel Benchmark Datasets},
  author={Xia, Jiangnan and Zhang, Zhiyuan and Guo, Yanyin and Wu, Qilong and Li, Yi and
    Cheng, Jianghan and Li, Junwei},
  booktitle={CVM}, year={2025}}"""

    @classmethod
    def sources(cls, root: Path, split: str) -> list[Path]:
        return [root / name for names in _FILES.values() for name in names]

    @classmethod
    def read(cls, root: Path | None, split: str) -> Split:
        assert root is not None
        records: dict[str, Record] = {}
        for modality, (labels, images) in _FILES.items():
            # The files' categories list the joints as if each were a class of object.
            for frame in read_coco(root / labels, root / images, COCO)[1]:
                records.setdefault(id_key(frame.image_id), {})[modality] = frame
        if single := [name for name, record in records.items() if len(record) < len(_FILES)]:
            raise UserError(
                f"{root}: the image ids {single[:5]} stand in only one of the two label files. "
                "RAI-MM is made of pairs: list each image in both."
            )
        return Split(skeleton=COCO, records=list(records.values()))
