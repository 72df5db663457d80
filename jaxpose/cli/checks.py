"""Checks that configs of every kind share."""

import math
import os
from collections.abc import Collection, Mapping
from typing import Any

import jax

from jaxpose.errors import UserError
from jaxpose.models import ops


def check_fields(
    config: Any, choices: Mapping[str, Collection[str]], at_least: Mapping[Any, str]
) -> None:
    """`at_least` has the names of fields, with spaces between them, by their lowest value."""
    for field, known in choices.items():
        if config[field] not in known:
            names = ", ".join(filter(None, known))
            raise UserError(f"{field} is one of {names}, not {config[field]!r}.")
    for least, fields in at_least.items():
        for field in fields.split():
            if config[field] < least:
                raise UserError(f"{field} must be at least {least}, not {config[field]}.")
    if config.seed >= 2**32:
        raise UserError(f"seed must be below {2**32}, not {config.seed}.")


def check_size(config: Any, field: str, least: int) -> None:
    size = config[field]
    if len(size) != 2 or not all(isinstance(side, int) and side >= least for side in size):
        raise UserError(f"{field} is a height and a width of {least} pixels or more, not {size}.")


def check_batch(field: str, batch: int, passes: int = 1) -> None:
    if batch % (unit := jax.device_count() * passes):
        parts = f"{jax.device_count()} devices" + f" and {passes} passes" * (passes > 1)
        raise UserError(
            f"{field} is {batch}, which {parts} do not divide. "
            f"Use a multiple of {unit}, such as {math.ceil(batch / unit) * unit}."
        )


def batching(config: Any) -> dict[str, int]:
    """The fields of `Batches` that follow from the machine and the seed."""
    # On a CPU the step wants every core, and one thread keeps it fed.
    usual = (
        0 if ops.on_cpu() else min((os.process_cpu_count() or 1) - 1, 8 * jax.local_device_count())
    )
    return {
        "seed": config.seed,
        "host": jax.process_index(),
        "hosts": jax.process_count(),
        "workers": usual if config.data.workers < 0 else config.data.workers,
    }
