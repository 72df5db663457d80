"""Reads `torch.save` files as weights only, and without PyTorch.

A pickle names the code that rebuilds it. Here those names are never imported: tensors and ordered
dictionaries are rebuilt by this module, and everything else becomes an inert placeholder. So
MMPose's checkpoints open too, which `torch.load(weights_only=True)` refuses for their logs.
"""

import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from jaxpose.errors import UserError

_STORAGES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": np.float64,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
_OLD_FORMAT = 0x1950A86A20F9469CFC6C  # the first number in files from before PyTorch 1.6
_WRAPPERS = ("state_dict", "model", "model_state_dict")


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Inert:
    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __setstate__ = __setitem__ = __call__ = append = extend = __init__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, np.dtype] = {}  # by storage

    def find_class(self, module: str, name: str, /) -> Any:
        # Each is made afresh, since a pickle can also set attributes on what it is given.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGES:
                return name
        return type("Inert", (_Inert,), {})

    def persistent_load(self, pid: Any, /) -> Any:
        if pid[0] != "storage":
            return _Inert()
        self.dtypes[pid[2]] = np.dtype(_STORAGES[pid[1]])
        return pid[2]


def read_pickled(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The state dictionary, and what MMPose stores under `meta`."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            top, storages = _read_zip(file) if is_zip else _read_stream(file)
        state = next((top[key] for key in _WRAPPERS if key in top), top)
        tensors = {name: _array(x, storages[x.storage]) for name, x in state.items()}
    except OSError:
        raise
    except Exception as error:  # a malformed pickle can raise nearly anything
        raise UserError(
            f"{path} is not a whole PyTorch checkpoint of weights ({type(error).__name__}). "
            "Copy it again, or save one with torch.save(model.state_dict(), path)."
        ) from error
    return tensors, meta if isinstance(meta := top.get("meta"), dict) else {}


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        # PyTorch compresses nothing, and weights that are zipped again barely shrink.
        if sum(entry.file_size for entry in archive.infolist()) > 4 * file.seek(0, 2):
            raise OverflowError
        folder = archive.namelist()[0].partition("/")[0]
        unpickler = _Unpickler(archive.open(f"{folder}/data.pkl"))
        top = unpickler.load()
        return top, {
            key: np.frombuffer(archive.read(f"{folder}/data/{key}"), dtype)
            for key, dtype in unpickler.dtypes.items()
        }


def _read_stream(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    magic, _protocol, _system = (_Unpickler(file).load() for _ in range(3))
    if magic != _OLD_FORMAT:
        raise ValueError(magic)
    unpickler = _Unpickler(file)
    top, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        dtype, count = unpickler.dtypes[key], int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
    return top, storages


def _array(tensor: _Tensor, storage: np.ndarray) -> np.ndarray:
    if math.prod(tensor.shape) > storage.size:
        raise OverflowError
    # This constructor checks that the view stays within the buffer.
    size = storage.itemsize
    strides = [size * stride for stride in tensor.strides]
    return np.ndarray(
        tensor.shape, storage.dtype, storage.view(np.uint8), size * tensor.offset, strides
    )
