"""`jaxpose export`."""

import argparse

from jaxpose.cli.console import console
from jaxpose.inference.loading import read_either
from jaxpose.weights.export import write_export


def run(arguments: argparse.Namespace) -> None:
    console.print(f"Wrote {write_export(read_either(arguments.checkpoint), arguments.out)}")
