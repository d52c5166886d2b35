"""Items may compile side by side, but each timing has the machine to itself. This needs no JAX."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# Names a folder with an empty file for each running item, named by its process group.
VARIABLE = "BENCHMARK_TURNS"


@contextmanager
def sharing() -> Iterator[None]:
    """The items that start within it take turns, and end with it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ[VARIABLE] = folder
        try:
            yield
        finally:
            _signal_others(signal.SIGKILL)
            del os.environ[VARIABLE]


def side_by_side() -> bool:
    return VARIABLE in os.environ


@contextmanager
def alone() -> Iterator[None]:
    """Pause all other items. They go on afterwards, even those that a killed item left paused."""
    if not side_by_side():
        yield
        return
    with FileLock(Path(os.environ[VARIABLE], "lock")):
        _signal_others(signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_others(signal.SIGCONT)


def join(group: int) -> None:
    if side_by_side():
        Path(os.environ[VARIABLE], str(group)).touch()


def leave(group: int) -> None:
    if side_by_side():
        with alone():
            Path(os.environ[VARIABLE], str(group)).unlink()


def _signal_others(number: signal.Signals) -> None:
    for entry in Path(os.environ[VARIABLE]).glob("[0-9]*"):
        if int(entry.name) != os.getpgrp():
            with suppress(ProcessLookupError):
                os.killpg(int(entry.name), number)
