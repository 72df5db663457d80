"""Human pose estimation in daylight, darkness and thermal infrared."""

import importlib
from typing import Any

from jaxpose.errors import UserError

__all__ = ["UserError", "load"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `jaxpose --help` and data workers do not wait for JAX.
    if name == "load":
        return importlib.import_module("jaxpose.inference.loading").load
    raise AttributeError(f"module 'jaxpose' has no attribute {name!r}")
