"""Flags from dataclasses, through tyro."""

import argparse
from typing import TypeVar

import tyro

from jchgen.base.errors import UserError

T = TypeVar("T")


def parse(command: str, schema: type[T], arguments: list[str], default: T | None = None) -> T:
    return tyro.cli(
        schema,
        prog=f"jchgen {command}",
        args=arguments,
        default=tyro.MISSING_NONPROP if default is None else default,
        config=(tyro.conf.AvoidSubcommands,),
    )


def peek(flag: str, arguments: list[str]) -> str | None:
    """The value of the one flag that decides the defaults of the others."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument(flag, dest="value")
    try:
        return parser.parse_known_args(arguments)[0].value
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
