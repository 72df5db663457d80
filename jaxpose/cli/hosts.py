"""Joins the other processes of a run on several hosts."""

import argparse
import os
import sys

import jax

from jaxpose.errors import UserError

HEARTBEAT_SECONDS = 30  # of silence, after which a host counts as dead and the others exit


def join_hosts(arguments: argparse.Namespace) -> None:
    """Must come before anything that touches a device."""
    given = [flag is not None for flag in (arguments.coordinator, arguments.hosts, arguments.host)]
    if any(given) and not (all(given) and 0 <= arguments.host < arguments.hosts):
        raise UserError("Give --coordinator=HOST:PORT, --hosts=N and --host=I (below N) together.")
    if not (arguments.distributed or all(given)):
        return
    # Gloo, which links CPU hosts, greets on stdout from C++, and stdout is for results.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)
    # JAX's own SIGTERM handler would take the place of the one that saves a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            arguments.coordinator,
            arguments.hosts,
            arguments.host,
            coordinator_bind_address=arguments.coordinator,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise UserError(
            f"No SLURM or MPI job was found ({error}). Start this under srun or mpirun, or give "
            "--coordinator, --hosts and --host."
        ) from error
