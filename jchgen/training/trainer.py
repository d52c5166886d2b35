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
from jax.sharding import Mesh

from jchgen.base import devices
from jchgen.base.console import duration, note, progress
from jchgen.base.errors import UserError
from jchgen.base.team import Team
from jchgen.data.pipeline import ROUND_STEPS, Feed, NoFeed
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.config import TrainConfig
from jchgen.training.log import MetricsLog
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
    """Train in the claimed folder `run`, from its latest checkpoint up to `total_steps`.

    All processes of a job make the same calls and hold the same state. The leader records it.
    """
    team, mesh = devices.team(), devices.training_mesh(config.batch_size)
    checkpoints = Checkpoints(run)
    stepper = Stepper.of(objective, config, total_steps, devices.whole_on(mesh))
    with team.together():
        first_step, parts = checkpoints.load_newest_sound(
            lambda: _as_parts(jax.eval_shape(stepper.initial_state))
        )
    if first_step >= total_steps:
        note(f"{run} is already trained.")
        return
    if team.leads:
        checkpoints.clear_after(first_step)
    if parts:
        state = State(average=parts["weights"], **parts["training"])
        state = devices.from_host(state, devices.whole_on(mesh))
    else:
        state = jax.jit(stepper.initial_state, out_shardings=devices.whole_on(mesh))()
    _announce(state, first_step, total_steps, mesh, advice)

    per_dispatch = config.steps_per_dispatch or (1 if devices.on_cpu() else ROUND_STEPS)
    validation_steps = _validation_steps(total_steps, config.validations)
    with (
        _log(run, first_step, team) as log,
        closing(feed.rounds(first_step // feed.steps, mesh)) as rounds,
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
                asked = time.monotonic()
                batches = next(rounds)  # while the device works
                if figures["loss"].is_ready():
                    window.waited += time.monotonic() - asked
            figures = jax.device_get(figures)
            _require_finite(figures, step, checkpoints)
            seconds = time.monotonic() - started
            window.add(figures, seconds)
            bar.reach(step, f"error {figures['error'].mean():.4f}")
            if busy_seconds < SECONDS_TO_ESTIMATE <= busy_seconds + seconds:
                pace = (busy_seconds + seconds) / (step - first_step)
                note(f"Expected time: {duration(pace * (total_steps - step))}.")
            busy_seconds += seconds

            overdue = started - saved_at >= config.checkpoint_seconds
            last, due = step == total_steps, team.anyone(overdue or interrupted())
            stop = due and team.anyone(interrupted())
            if step % ROUND_STEPS == 0 or last:
                log(step, window.close())
            if last:
                state = jax.device_get(state)
                _require_finite(state.average, step, checkpoints)
                if objective.calibrate:
                    state = state._replace(average=objective.calibrate(state.average))
            if objective.validate and step in validation_steps and not stop:
                scores = objective.validate(jax.device_get(state.average))
                log(step, {f"validation/{name}": value for name, value in scores.items()})
                listed = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
                note(f"Step {step:,}, validation: {listed}")
            if due or last:
                parts = jax.tree.map(np.array, _as_parts(state))
                _require_finite(parts, step, checkpoints)
                checkpoints.save(step, parts, team)
                saved_at = time.monotonic()
            if stop and not last:
                note(f"Saved step {step:,}. Run the same command to resume.")
                raise KeyboardInterrupt


def _announce(state: State, first_step: int, total_steps: int, mesh: Mesh, advice: str) -> None:
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"]))
    start = f"Resuming at step {first_step:,} of" if first_step else "Training for"
    where = mesh.devices[0].device_kind
    if jax.device_count() > 1:
        where = f"{mesh.size} of {jax.device_count()} devices ({where})"
    if mesh.size < jax.device_count():
        advice += " A --batch-size that the devices divide would use them all."
    note(f"{start} {total_steps:,} steps: {parameters:,} parameters on {where}. {advice}".strip())


@contextmanager
def _log(run: Path, first_step: int, team: Team) -> Iterator[Callable[[int, Any], None]]:
    if not team.leads:
        yield lambda *_: None
        return
    with closing(MetricsLog(run, first_step)) as log:
        yield log.write


class _Window:
    """The figures of the steps since the last log entry."""

    def __init__(self) -> None:
        self._figures: list[Figures] = []
        self._seconds = 0.0
        self.waited = 0.0
        """Seconds spent fetching batches that came only after the device had finished."""

    def add(self, figures: Figures, seconds: float) -> None:
        self._figures.append(figures)
        self._seconds += seconds

    def close(self) -> dict[str, float]:
        steps = jax.tree.map(lambda *parts: np.concatenate(parts), *self._figures)
        means = {name: float(values.mean()) for name, values in steps.items()}
        means["steps_per_second"] = len(steps["loss"]) / self._seconds
        means["input_wait"] = self.waited / self._seconds
        self._figures, self._seconds, self.waited = [], 0.0, 0.0
        return means


def _as_parts(state: State) -> dict[str, Any]:
    training = {"step": state.step, "variables": state.variables, "optimizer": state.optimizer}
    return {"weights": state.average, "training": training}


def _validation_steps(total_steps: int, count: int) -> set[int]:
    """At ends of rounds, where every dispatch ends whatever its length."""
    rounds = np.ceil(np.linspace(0, total_steps, count + 1)[1:] / ROUND_STEPS)
    return {min(int(number) * ROUND_STEPS, total_steps) for number in rounds}


def _require_finite(arrays: Any, step: int, checkpoints: Checkpoints) -> None:
    if not all(np.isfinite(values).all() for values in jax.tree.leaves(arrays)):
        kept = next(iter(checkpoints.steps()), None)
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
