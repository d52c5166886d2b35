"""Notes and progress bars, on standard error."""

import datetime
import itertools
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

SECONDS_BETWEEN_LINES = 30
MOST_LISTED = 8

# Users' names pass through here, so nothing is read as markup.
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def note(message: str) -> None:
    _console.print(message)


def listed(noun: str, numbers: Collection[int]) -> str:
    """The first few, such as "rows 3, 8 (from 0)"."""
    shown = ", ".join(map(str, itertools.islice(numbers, MOST_LISTED)))
    more = ", ..." * (len(numbers) > MOST_LISTED)
    return f"{noun}{'s' * (len(numbers) > 1)} {shown}{more} (from 0)"


def silence() -> None:
    _console.quiet = True


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


class Progress:
    """A bar with the time left in a terminal, and a line now and then in a log file."""

    def __init__(self, bar: bars.Progress, label: str, total: int, done: int) -> None:
        self._bar = bar
        self._id = bar.add_task(label, total=total, completed=done, detail="")
        self._last_line = time.monotonic()

    def advance(self, more: int) -> None:
        self.reach(int(self._bar.tasks[0].completed) + more)

    def reach(self, done: int, detail: str = "") -> None:
        self._bar.update(self._id, completed=done, detail=detail)
        if self._bar.disable and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            task = self._bar.tasks[0]
            left = f", {duration(task.time_remaining)} left" if task.time_remaining else ""
            note(f"{task.description} {done}/{task.total}{left} {detail}".rstrip())


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Progress]:
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=_console,
        disable=not _console.is_terminal,
        refresh_per_second=4,
        speed_estimate_period=600,
    ) as bar:
        yield Progress(bar, label, total, done)
