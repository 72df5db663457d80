"""Human pose estimation in daylight, darkness and thermal infrared."""

import importlib
from typing import Any

from jaxpose.errors import UserError

__all__ = ["UserError", "load", "predict"]

_MODULES = {"load": "jaxpose.inference.loading", "predict": "jaxpose.report.prediction"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `jaxpose --help` and data workers do not wait for JAX.
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'jaxpose' has no attribute {name!r}")
