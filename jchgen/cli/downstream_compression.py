"""`jchgen downstream compression`."""

from jchgen.cli import downstream


def run(arguments: list[str]) -> None:
    downstream.run(arguments, "compression")
