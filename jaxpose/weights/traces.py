"""What tracing a model yields, kept between runs: it takes a second each time, cached or not."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax

from jaxpose.formats.files import write_atomically
from jaxpose.models.base import Network
from jaxpose.models.variables import Variables, shapes

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxpose"


def known_shapes(model: Network) -> Variables:
    def trace() -> bytes:
        return json.dumps({n: (x.shape, x.dtype.name) for n, x in shapes(model).items()}).encode()

    found = json.loads(_remembered(("shapes", model), trace))
    return {name: jax.ShapeDtypeStruct(*fields) for name, fields in found.items()}


def traced_once(function: Callable[..., Any], *description: Any) -> Callable[..., Any]:
    """`function`, for use under `jit`. The `description` must print all that it depends on."""
    if jax.default_backend() != "cpu":
        return function  # JAX does not promise that cuDNN's calls can be stored

    def run(*arguments: Any) -> Any:
        like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        key = description, like, jax.config.jax_default_matmul_precision

        def trace() -> bytes:
            return bytes(jax.export.export(jax.jit(function))(*like).serialize())

        return jax.export.deserialize(bytearray(_remembered(key, trace))).call(*arguments)

    return run


def _remembered(key: Any, make: Callable[[], bytes]) -> bytes:
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    path = cache_folder() / "traced" / _CODE_VERSION / name
    # A cache that is absent, damaged or full only costs time.
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return content
    content = make()
    with contextlib.suppress(OSError):
        write_atomically(path, hashlib.sha256(content).digest() + content)
    return content


def _code_version() -> str:
    digest = hashlib.sha256(f"{jax.__version__} {flax.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


# At import, or a file that is edited during a run would get the running code's traces.
_CODE_VERSION = _code_version()
