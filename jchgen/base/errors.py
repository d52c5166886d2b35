"""The error that a user can put right."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(ValueError):
    """Bad input. The message names the file or flag, the cause and the remedy."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    with parsing(path, kind):
        yield


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Name `path` in any failure to parse it: parsers raise many types, and seldom name it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise UserError(
            f"{path}: cannot be read as {kind} ({cause}). Check that it is whole and of that kind."
        ) from error
