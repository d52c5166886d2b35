"""`python -m jchgen`, the same as the `jchgen` command."""

from jchgen.cli import main

if __name__ == "__main__":
    main()
