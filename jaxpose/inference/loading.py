"""Opens trained weights, wherever they are kept."""

import os
from pathlib import Path

from jaxpose.errors import UserError
from jaxpose.inference.estimator import Estimator
from jaxpose.training.workdir import Workdir
from jaxpose.weights import export
from jaxpose.weights.huggingface import Pretrained, locate


def load(
    source: str | os.PathLike[str], *, flip_test: bool = True, precision: str = "auto"
) -> Estimator:
    """Opens a workdir, an export, or a VitPose model from Hugging Face, by id or folder."""
    return Estimator(read_weights(source), flip_test=flip_test, precision=precision)


def read_weights(source: str | os.PathLike[str]) -> export.Weights:
    path = Path(source).expanduser()
    file = path if path.is_file() else locate(os.fspath(source)) / export.FILE_NAME
    if not path.is_file() and (workdir := Workdir(file.parent)).run_file.exists():
        return workdir.weights()
    if file.exists() and export.is_export(file):
        return export.read_export(file)
    if file.name != export.FILE_NAME:
        raise UserError(
            f"{file} is not a jaxpose export. A Hugging Face model is given by its folder, "
            f"in which the weights are named {export.FILE_NAME}."
        )
    return Pretrained.open(str(file.parent)).pose_model()
