"""The error that a user can put right."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CHECK_THE_FILE = "Check that it is whole and of that kind."
# As XLA, a TPU, CUDA's driver, cuDNN and cuBLAS say it. RESOURCE_EXHAUSTED may also be a full disk.
NO_MEMORY = re.compile(
    "out.of.memory|error allocating device buffer|failed to allocate|allocation_failed|alloc_failed"
    "|attempting to (allocate|reserve)|bad_alloc",
    re.IGNORECASE,
)


class UserError(ValueError):
    """Bad input. The message names the file or flag, the cause and the remedy."""


@contextmanager
def reading(path: Path, kind: str, remedy: str = CHECK_THE_FILE) -> Iterator[None]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    with parsing(path, kind, remedy):
        yield


@contextmanager
def parsing(path: Path, kind: str, remedy: str = CHECK_THE_FILE) -> Iterator[None]:
    """Name `path` in any failure to parse it: parsers raise many types, and seldom name it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path}: cannot be read as {kind} ({first_line(error)}). {remedy}"
        ) from error


def install_command(extra: str) -> str:
    return f"In jchgen's folder, run: pip install '.[{extra}]'"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def out_of_memory(error: BaseException) -> bool:
    """On the host or on a device, for which XLA has no type of its own."""
    from_xla = isinstance(error, RuntimeError | ValueError) and not isinstance(error, UserError)
    return isinstance(error, MemoryError) or (from_xla and bool(NO_MEMORY.search(str(error))))
