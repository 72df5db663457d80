"""A model's variables as one flat dictionary, keyed like `params/block_0/query/kernel`."""

from collections.abc import Mapping
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from jaxpose.models.base import Network

type Variables = dict[str, Any]

QUICK_KEYS = "philox4x32"  # for initialisers: the default takes a second to compile for each shape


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


def statistics_of(variables: Variables) -> Variables:
    return {name: x for name, x in variables.items() if name.startswith("batch_stats/")}


def count_parameters(model: Network) -> int:
    return sum(x.size for x in within("params", shapes(model)).values())


def rounded(variables: Variables, dtype: DTypeLike) -> Variables:
    """For inference: the kernels rounded once, instead of by every product."""
    kernels = ("/kernel", "/up_0", "/up_1", "/up_2")
    return {name: x.astype(dtype) if name.endswith(kernels) else x for name, x in variables.items()}


def shapes(model: Network) -> Variables:
    return flatten(jax.eval_shape(lambda: model.init(jax.random.key(0), *model.example())))


def initialize(model: Network, seed: int, given: Variables) -> Variables:
    """`given`, and fresh values for all that it lacks."""
    # Outside `jit`, each shape of kernel is compiled only once.
    key = jax.random.key(seed, impl=QUICK_KEYS)
    return flatten(model.lazy_init(key, *jax.eval_shape(model.example))) | given
