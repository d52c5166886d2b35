"""What the evaluations of both tasks share."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

TIMED_CALLS = 9
TIMED_SECONDS = 0.5


def latency_ms(call: Callable[[], Any]) -> float:
    """The median time of a few calls that return NumPy arrays, after one that compiles."""
    call()
    seconds: list[float] = []
    while len(seconds) < TIMED_CALLS and sum(seconds) < TIMED_SECONDS:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1e3 * float(np.median(seconds))


def variants(run: Path, steps: Sequence[int]) -> list[tuple[str, int | None]]:
    """The name and the step count of each way in which a run is to be scored."""
    if len(steps) > 1:
        return [(f"{run}, {count} steps", count) for count in steps]
    return [(str(run), steps[0] if steps else None)]
