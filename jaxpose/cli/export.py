"""`jaxpose export`."""

import argparse

from jaxpose.cli.console import console
from jaxpose.inference.loading import read_weights
from jaxpose.weights.export import write_export


def run(arguments: argparse.Namespace) -> None:
    console.print(f"Wrote {write_export(read_weights(arguments.checkpoint), arguments.out)}")
