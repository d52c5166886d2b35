"""Follow the updates' figures: log them, show the progress, and stop a run that diverges."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jchgen.base.console import Progress, duration, note
from jchgen.base.errors import UserError
from jchgen.data.pipeline import ROUND_STEPS
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.step import Figures

SECONDS_TO_ESTIMATE, STEPS_TO_ESTIMATE = 1.0, 6


class Monitor:
    """It reads a dispatch's figures once the next is queued, so the device never waits for it."""

    def __init__(
        self,
        first_step: int,
        total_steps: int,
        bar: Progress,
        log: Callable[[int, dict[str, float]], None],
        checkpoints: Checkpoints,
    ) -> None:
        self._total_steps, self._bar, self._log = total_steps, bar, log
        self._checkpoints, self._first_step = checkpoints, first_step
        self._step, self._since = first_step, time.monotonic()
        self._unread: tuple[int, Any] | None = None
        # Since the last log entry: the sums of the figures, and of steps and seconds.
        self._sums: Any = Counter()
        self._spent: Any = Counter()
        self._busy, self._estimated = 0.0, False
        self._paces: list[float] = []

    def dispatched(self, step: int, sums: Figures) -> None:
        self._read()
        self._unread = step, sums

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """The time counts as a wait if the device finishes before the batches come."""
        asked = time.monotonic()
        yield
        if self._unread and self._unread[1]["loss"].is_ready():
            self._spent["waiting"] += time.monotonic() - asked

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work between updates, once all have finished. Its time is not theirs."""
        self._read()
        yield
        self._since = time.monotonic()

    def require_finite(self, arrays: Any) -> None:
        if not all(np.isfinite(values).all() for values in jax.tree.leaves(arrays)):
            kept = next(iter(self._checkpoints.steps()), None)
            raise UserError(
                f"Training diverged by step {self._step:,}: a loss or a weight is not finite. "
                + (f"The checkpoint of step {kept:,} is kept. " if kept else "")
                + "Try a lower --optimizer.learning-rate in another --workdir."
            )

    def _read(self) -> None:
        if not self._unread:
            return
        (step, sums), self._unread = jax.device_get(self._unread), None
        now, before = time.monotonic(), self._step
        steps, seconds = step - before, now - self._since
        self._step, self._since = step, now
        self.require_finite(sums)
        self._sums.update({name: float(value) for name, value in sums.items()})
        self._spent.update(steps=steps, seconds=seconds)
        self._bar.reach(step, f"error {sums['error'] / steps:.4f}")
        if not self._estimated:
            self._estimate(steps, seconds)
        if step % ROUND_STEPS == 0 or step == self._total_steps:
            self._write_entry()

    def _estimate(self, steps: int, seconds: float) -> None:
        """By the median: the first dispatches also map memory, and a lone one may seem instant."""
        self._busy += seconds
        self._paces.append(seconds / steps)
        if self._busy >= SECONDS_TO_ESTIMATE and self._step - self._first_step >= STEPS_TO_ESTIMATE:
            self._estimated, left = True, self._total_steps - self._step
            note(f"Expected time: {duration(statistics.median_low(self._paces) * left)}.")

    def _write_entry(self) -> None:
        steps, seconds = self._spent["steps"], self._spent["seconds"]
        figures = {name: total / steps for name, total in self._sums.items()}
        pace = {"steps_per_second": steps / seconds, "input_wait": self._spent["waiting"] / seconds}
        self._log(self._step, figures | pace)
        self._sums.clear()
        self._spent.clear()
