"""Opens trained weights, wherever they are kept."""

import os
from pathlib import Path

from jaxpose.inference.bottom_up import BottomUpEstimator
from jaxpose.inference.estimator import Estimator
from jaxpose.inference.top_down import TopDownEstimator
from jaxpose.training.workdir import Workdir
from jaxpose.weights import export, huggingface
from jaxpose.weights.export import Weights
from jaxpose.weights.pickled import read_pickled
from jaxpose.weights.pretrained import Pretrained
from jaxpose.weights.recognition import recognise

type Source = str | os.PathLike[str]


def load(source: Source, *, flip_test: bool = True, precision: str = "auto") -> Estimator:
    """Opens a workdir, an export, a PyTorch checkpoint, or a Hugging Face id or folder."""
    return estimator_for(read_weights(source), flip_test=flip_test, precision=precision)


def estimator_for(
    weights: Weights, *, flip_test: bool = True, precision: str = "auto"
) -> Estimator:
    kind = BottomUpEstimator if weights.card.model.bottom_up else TopDownEstimator
    return kind(weights, flip_test=flip_test, precision=precision)


def read_weights(source: Source) -> Weights:
    opened = _open(source)
    return opened if isinstance(opened, Weights) else opened.pose_model()


def read_pretrained(source: Source) -> Pretrained:
    opened = _open(source)
    return Pretrained.of(opened, Path(source)) if isinstance(opened, Weights) else opened


def _open(source: Source) -> Weights | Pretrained:
    path = Path(source).expanduser()
    if path.name == huggingface.PICKLED_NAME and path.with_name("config.json").exists():
        return huggingface.open_folder(path.parent)
    if path.is_file() and not export.is_safetensors(path):
        return recognise(path, *read_pickled(path))
    file = path if path.is_file() else huggingface.locate(os.fspath(source)) / export.FILE_NAME
    if not path.is_file() and (workdir := Workdir(file.parent)).run_file.exists():
        return workdir.weights()
    if file.exists() and export.is_export(file):
        return export.read_export(file)
    described = file.name == export.FILE_NAME and file.with_name("config.json").exists()
    if file.exists() and not described:
        return recognise(file, export.read_tensors(file), {})
    return huggingface.open_folder(file.parent)
