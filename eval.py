"""The same as `jaxpose eval`."""

import sys

from jaxpose.cli.main import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
