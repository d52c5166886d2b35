"""Flags from dataclasses, through tyro."""

import argparse
from typing import Annotated, TypeVar

import tyro

from jchgen.base.errors import UserError

T = TypeVar("T")
Flat = Annotated[T, tyro.conf.arg(name="")]
"""A dataclass whose fields are flags without a prefix."""


def parse[T](command: str, schema: type[T], arguments: list[str], default: T | None = None) -> T:
    return tyro.cli(
        schema,
        prog=f"jchgen {command}",
        args=arguments,
        default=tyro.MISSING_NONPROP if default is None else default,
        config=(tyro.conf.AvoidSubcommands,),
    )


def peek_all[T](schema: type[T], arguments: list[str]) -> T:
    """Some of the flags, when they decide what the others are."""
    given = [word for word in arguments if word not in ("-h", "--help")]
    return tyro.cli(schema, prog="jchgen", args=given, return_unknown_args=True)[0]


def peek(flag: str, arguments: list[str]) -> str | None:
    """The value of the one flag that decides the defaults of the others."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument(flag, dest="value")
    try:
        return parser.parse_known_args(arguments)[0].value
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
