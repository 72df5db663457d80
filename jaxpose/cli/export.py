"""`jaxpose export`."""

import argparse

from jaxpose.cli.console import console
from jaxpose.errors import UserError
from jaxpose.inference.loading import read_either
from jaxpose.inference.portable import write_portable
from jaxpose.weights.export import write_export


def run(arguments: argparse.Namespace) -> None:
    by_suffix = {".onnx": "onnx", ".stablehlo": "stablehlo"}
    name = arguments.format or by_suffix.get(arguments.out.suffix.lower(), "safetensors")
    if name == "safetensors" and not arguments.flip_test:
        raise UserError("--no-flip-test is for stablehlo and onnx, which hold the program too.")
    weights = read_either(arguments.checkpoint)
    if name == "safetensors":
        console.print(f"Wrote {write_export(weights, arguments.out)}")
    else:
        path = write_portable(weights, arguments.out, name, arguments.flip_test)
        console.print(f"Wrote {path}, which gives the same joints as JAX.")
