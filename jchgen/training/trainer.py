"""The training loop: it dispatches updates, and logs, validates and checkpoints between them."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jchgen.base.console import duration, note, progress
from jchgen.base.errors import UserError
from jchgen.data.pipeline import ROUND_STEPS, Feed, NoFeed
from jchgen.training.config import TrainConfig, on_cpu
from jchgen.training.log import MetricsLog
from jchgen.training.run_folder import Checkpoints
from jchgen.training.step import Figures, Objective, State, Stepper

SECONDS_TO_ESTIMATE = 1.0


def fit(
    objective: Objective,
    feed: Feed | NoFeed,
    config: TrainConfig,
    total_steps: int,
    run: Path,
    advice: str = "",
) -> None:
    """Train in the claimed folder `run`, from its latest checkpoint up to `total_steps`."""
    checkpoints = Checkpoints(run)
    first_step = checkpoints.latest_step() or 0
    stepper = Stepper.of(objective, config, total_steps)
    state = _restore(stepper, checkpoints, first_step)
    if first_step >= total_steps:
        note(f"{run} is already trained.")
        return
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"]))
    start = f"Resuming at step {first_step:,} of" if first_step else "Training for"
    device = jax.devices()[0].device_kind
    note(f"{start} {total_steps:,} steps: {parameters:,} parameters on {device}. {advice}".strip())

    per_dispatch = config.steps_per_dispatch or (1 if on_cpu() else ROUND_STEPS)
    validation_steps = _validation_steps(total_steps, config.validations)
    with (
        checkpoints.saver() as save,
        closing(MetricsLog(run, first_step)) as log,
        closing(feed.rounds(first_step // feed.steps)) as rounds,
        progress("training", total_steps, first_step) as bar,
        _deferred_signals() as interrupted,
    ):
        step, saved_at, window, busy_seconds = first_step, time.monotonic(), _Window(), 0.0
        batches = next(rounds)
        while step < total_steps:
            steps = min(per_dispatch, feed.steps - step % feed.steps, total_steps - step)
            if step == first_step:  # compile now, so that the first updates can be timed
                Stepper.advance.lower(stepper, state, batches, steps).compile()
            started = time.monotonic()
            state, figures = stepper.advance(state, batches, steps)
            step += steps
            if step % feed.steps == 0 and step < total_steps:
                batches = next(rounds)  # while the device works
            figures = jax.device_get(figures)
            _require_finite(figures, step, checkpoints)
            seconds = time.monotonic() - started
            window.add(figures, seconds)
            bar.reach(step, f"error {figures['error'].mean():.4f}")
            if busy_seconds < SECONDS_TO_ESTIMATE <= busy_seconds + seconds:
                pace = (busy_seconds + seconds) / (step - first_step)
                note(f"Expected time: {duration(pace * (total_steps - step))}.")
            busy_seconds += seconds

            if step % ROUND_STEPS == 0 or step == total_steps:
                log.write(step, window.close())
            if objective.calibrate and step == total_steps:
                state = state._replace(average=objective.calibrate(state.average))
            if objective.validate and step in validation_steps and not interrupted():
                scores = objective.validate(state.average)
                log.write(step, {f"validation/{name}": value for name, value in scores.items()})
                listed = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
                note(f"Step {step:,}, validation: {listed}")
            stop = interrupted()
            if stop or step == total_steps or started - saved_at >= config.checkpoint_seconds:
                _require_finite(state.average, step, checkpoints)
                save(step, _as_parts(state))
                saved_at = time.monotonic()
            if stop and step < total_steps:
                note(f"Saving step {step:,}. Run the same command to resume.")
                raise KeyboardInterrupt


class _Window:
    """The figures of the steps since the last log entry."""

    def __init__(self) -> None:
        self._figures: list[Figures] = []
        self._seconds = 0.0

    def add(self, figures: Figures, seconds: float) -> None:
        self._figures.append(figures)
        self._seconds += seconds

    def close(self) -> dict[str, float]:
        steps = jax.tree.map(lambda *parts: np.concatenate(parts), *self._figures)
        means = {name: float(values.mean()) for name, values in steps.items()}
        means["steps_per_second"] = len(steps["loss"]) / self._seconds
        self._figures, self._seconds = [], 0.0
        return means


def _as_parts(state: State) -> dict[str, Any]:
    training = {"step": state.step, "variables": state.variables, "optimizer": state.optimizer}
    return {"weights": state.average, "training": training}


def _restore(stepper: Stepper, checkpoints: Checkpoints, step: int) -> State:
    if step == 0:
        return jax.jit(stepper.initial_state)()
    parts = checkpoints.load(step, _as_parts(jax.eval_shape(stepper.initial_state)))
    return State(average=parts["weights"], **parts["training"])


def _validation_steps(total_steps: int, count: int) -> set[int]:
    """At ends of rounds, where every dispatch ends whatever its length."""
    rounds = np.ceil(np.linspace(0, total_steps, count + 1)[1:] / ROUND_STEPS)
    return {min(int(number) * ROUND_STEPS, total_steps) for number in rounds}


def _require_finite(arrays: Any, step: int, checkpoints: Checkpoints) -> None:
    if not all(np.isfinite(values).all() for values in jax.tree.leaves(arrays)):
        kept = checkpoints.latest_step()
        raise UserError(
            f"Training diverged by step {step:,}: the loss or the weights are not finite. "
            + (f"The checkpoint of step {kept:,} is kept. " if kept else "")
            + "Try a lower --optimizer.learning-rate in another --workdir."
        )


@contextmanager
def _deferred_signals() -> Iterator[Callable[[], bool]]:
    """Let the loop save before Ctrl-C or a scheduler stops it. A second signal acts at once."""
    received = threading.Event()
    previous: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def defer(*_: object) -> None:
        received.set()
        restore()

    if threading.current_thread() is threading.main_thread():
        previous = {each: signal.signal(each, defer) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received.is_set
    finally:
        restore()
