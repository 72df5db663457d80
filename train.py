"""The same as `jaxpose train`."""

import sys

from jaxpose.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
