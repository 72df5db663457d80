"""A model's variables as one flat dictionary, keyed like `params/block_0/query/kernel`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from jaxpose.models.base import PoseModel

type Variables = dict[str, Any]


def flatten(nested: Mapping[str, Any]) -> Variables:
    return flatten_dict(nested, sep="/")


def nest(variables: Variables) -> dict[str, Any]:
    """The form that Flax's `apply` takes."""
    return unflatten_dict(variables, sep="/")


def under(prefix: str, variables: Variables) -> Variables:
    return {f"{prefix}/{name}": x for name, x in variables.items()}


def within(prefix: str, variables: Variables) -> Variables:
    """Undoes `under`, and leaves out the rest."""
    start = f"{prefix}/"
    return {name.removeprefix(start): x for name, x in variables.items() if name.startswith(start)}


def of_model(variables: Variables) -> Variables:
    """Without those that a training method keeps for itself."""
    return {
        name: x for name, x in variables.items() if name.startswith(("params/", "batch_stats/"))
    }


def count_parameters(model: PoseModel) -> int:
    return sum(x.size for x in within("params", shapes(model)).values())


def rounded(variables: Variables, dtype: DTypeLike) -> Variables:
    """For inference: the kernels rounded once, instead of by every product."""
    kernels = ("/kernel", "/up_0", "/up_1", "/up_2")
    return {name: x.astype(dtype) if name.endswith(kernels) else x for name, x in variables.items()}


def _initial(model: PoseModel, key: jax.Array) -> Variables:
    return flatten(model.init(key, jnp.zeros((1, *model.input_size, 3)), jnp.zeros(1, jnp.int32)))


def shapes(model: PoseModel) -> Variables:
    return jax.eval_shape(lambda: _initial(model, jax.random.key(0)))


def initialize(model: PoseModel, seed: int, given: Variables) -> Variables:
    """`given`, and fresh values for all that it lacks."""

    # Dropping the given ones inside `jit` spares compiling their initialisers.
    @jax.jit
    def missing(key: jax.Array) -> Variables:
        return {name: value for name, value in _initial(model, key).items() if name not in given}

    # Threefry, the default, takes ten times as long to compile for each shape of kernel.
    return missing(jax.random.key(seed, impl="philox4x32")) | given
