"""What the processes of a run on several hosts tell each other. With one host it costs nothing."""

import pickle

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_leader() -> bool:
    """Whether this is the one process that writes logs and results."""
    return jax.process_index() == 0


def gather[Value](value: Value) -> list[Value]:
    """Every host's value, in the order of the hosts. All of them must call this together."""
    if jax.process_count() == 1:
        return [value]
    packed = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = multihost_utils.process_allgather(np.int32(len(packed))).max()
    rows = multihost_utils.process_allgather(np.pad(packed, (0, longest - len(packed))))
    return [pickle.loads(row.tobytes()) for row in rows]
