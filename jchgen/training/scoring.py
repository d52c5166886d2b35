"""What the evaluations of both tasks share."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.base.errors import UserError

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


def variants(
    takes_steps: Mapping[Path, bool], steps: Sequence[int]
) -> dict[Path, list[tuple[str, int | None]]]:
    """For each run, the name and the step count of each way in which it is to be scored."""
    if steps and not any(takes_steps.values()):
        raise UserError("--steps does not apply: no given run has sampler steps. Leave it out.")

    def of(run: Path) -> list[tuple[str, int | None]]:
        if not (steps and takes_steps[run]):
            return [(str(run), None)]
        return [(f"{run}, {n} steps" if len(steps) > 1 else str(run), n) for n in steps]

    return {run: of(run) for run in takes_steps}
