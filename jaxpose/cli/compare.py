"""`jaxpose compare`."""

import argparse
import json

from jaxpose.cli.console import print_table
from jaxpose.report import comparison


def run(arguments: argparse.Namespace) -> None:
    results = comparison.collect(arguments.workdirs)
    if arguments.json:
        print(json.dumps({"results": results}))
    elif arguments.format == "csv":
        print(comparison.as_csv(results), end="")
    else:
        for title, header, rows in comparison.tables(results):
            if arguments.format == "markdown":
                print(comparison.as_markdown(title, header, rows))
            else:
                print_table(title, header, rows)
