"""`python -m jchgen.train`, the same as `jchgen train`."""

import sys

from jchgen.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
