"""The training loop: it dispatches updates, and logs, validates and checkpoints between them."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from jchgen.base import devices
from jchgen.base.console import note, progress
from jchgen.base.processes import Processes
from jchgen.data.pipeline import ROUND_STEPS, Feed, NoFeed
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.config import TrainConfig
from jchgen.training.log import MetricsLog
from jchgen.training.monitor import Monitor
from jchgen.training.step import Objective, State, Stepper, Variables


class Best(NamedTuple):
    """The averaged weights with the lowest validation score so far."""

    weights: Variables | None = None
    step: int = 0
    score: float = np.inf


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
    processes, mesh = devices.processes(), devices.training_mesh(config.batch_size)
    checkpoints = Checkpoints(run)
    stepper = Stepper.of(objective, config, total_steps, devices.whole_on(mesh))
    with processes.together():
        first_step, parts = checkpoints.load_newest_sound(
            lambda: _as_parts(jax.eval_shape(stepper.initial_state), Best(), config)
        )
    if first_step >= total_steps:
        note(f"{run} is already trained.")
        return
    if processes.leads:
        checkpoints.set_aside_after(first_step)
    if parts:
        state, best = _from_parts(parts)
        state = devices.from_host(state, devices.whole_on(mesh))
    else:
        state = jax.jit(stepper.initial_state, out_shardings=devices.whole_on(mesh))()
        best = Best()
    _announce(state, first_step, total_steps, mesh, advice)

    per_dispatch = config.steps_per_dispatch or usual_dispatch()
    validations = _validation_steps(total_steps, config.validations if objective.validate else 0)
    with (
        _log(run, first_step, processes) as log,
        closing(feed.rounds(first_step // feed.steps, mesh)) as rounds,
        progress("training", total_steps, first_step) as bar,
        _deferred_signals() as interrupted,
    ):
        if first_step in validations and config.keep == "best":  # a stop skips its validation
            best, _ = _validate(objective, state, best)
        step, batches = first_step, next(rounds)
        # Now, so that the first updates can be timed.
        stepper.advance.lower(state, batches, None if per_dispatch == 1 else 1).compile()
        monitor = Monitor(first_step, total_steps, bar, log, checkpoints)
        saved_at = time.monotonic()
        while step < total_steps:
            steps = min(per_dispatch, feed.steps - step % feed.steps, total_steps - step)
            state, sums = stepper.advance(state, batches, None if per_dispatch == 1 else steps)
            step += steps
            monitor.dispatched(step, sums)
            if step % feed.steps == 0 and step < total_steps:
                with monitor.fetching():
                    batches = next(rounds)

            overdue = time.monotonic() - saved_at >= config.checkpoint_seconds
            last, due = step == total_steps, processes.anyone(overdue or interrupted())
            stop = due and processes.anyone(interrupted()) and not last
            if not (last or due or step in validations):
                continue
            with monitor.paused():
                if last:
                    state = jax.device_get(state)
                    monitor.require_finite(state.average)
                    if objective.calibrate:
                        state = state._replace(average=objective.calibrate(state.average))
                if step in validations and not stop:
                    best, scores = _validate(objective, state, best)
                    log(step, {f"validation/{name}": value for name, value in scores.items()})
                if last and config.keep == "best":
                    best = _settle(objective, best, step)
                if due or last:
                    parts = jax.tree.map(np.array, _as_parts(state, best, config))
                    monitor.require_finite((parts["weights"], parts["training"] | {"best": None}))
                    checkpoints.save(step, total_steps, parts, processes)
                    saved_at = time.monotonic()
            if stop:
                note(f"Saved step {step:,}. Run the same command to resume.")
                raise KeyboardInterrupt


def usual_dispatch() -> int:
    """Updates in a compiled call."""
    return 1 if devices.on_cpu() else ROUND_STEPS


def _validate(objective: Objective, state: State, best: Best) -> tuple[Best, dict[str, float]]:
    assert objective.validate
    # A copy, as a CPU's view would be of memory that the next update overwrites.
    step, weights = int(state.step), jax.tree.map(np.array, state.average)
    scores = objective.validate(weights)
    listed = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
    note(f"Step {step:,}, validation: {listed}")
    score = scores[objective.criterion]
    return Best(weights, step, score) if score < best.score else best, scores


def _settle(objective: Objective, best: Best, last_step: int) -> Best:
    if best.weights is None:
        note("There was no validation, so the run keeps its last weights.")
        return best
    note(f"The run keeps step {best.step:,}, which has the best {objective.criterion}.")
    if objective.calibrate and best.step < last_step:
        return best._replace(weights=objective.calibrate(best.weights))
    return best


def _announce(state: State, first_step: int, total_steps: int, mesh: Mesh, advice: str) -> None:
    parameters = optax.tree.size(state.variables["params"])
    start = f"Resuming at step {first_step:,} of" if first_step else "Training for"
    where = mesh.devices[0].device_kind
    if jax.device_count() > 1:
        where = f"{mesh.size} of {jax.device_count()} devices ({where})"
    if mesh.size < jax.device_count():
        advice += " A --batch-size that the devices divide would use them all."
    note(f"{start} {total_steps:,} steps: {parameters:,} parameters on {where}. {advice}".strip())


@contextmanager
def _log(run: Path, first_step: int, processes: Processes) -> Iterator[Callable[[int, Any], None]]:
    if not processes.leads:
        yield lambda *_: None
        return
    with closing(MetricsLog(run, first_step)) as log:
        yield log.write


def _as_parts(state: State, best: Best, config: TrainConfig) -> dict[str, Any]:
    training = {"step": state.step, "variables": state.variables, "optimizer": state.optimizer}
    if config.keep == "last":
        return {"weights": state.average, "training": training}
    record = {"step": np.array(best.step), "score": np.array(best.score)}
    training |= {"average": state.average, "best": record}
    return {"weights": best.weights or state.average, "training": training}


def _from_parts(parts: dict[str, Any]) -> tuple[State, Best]:
    training = {"average": parts["weights"], **parts["training"]}
    record = training.pop("best", None)
    if not (record and record["step"]):
        return State(**training), Best()
    return State(**training), Best(parts["weights"], int(record["step"]), float(record["score"]))


def _validation_steps(total_steps: int, count: int) -> set[int]:
    """At ends of rounds, where every dispatch ends whatever its length."""
    rounds = np.ceil(np.linspace(0, total_steps, count + 1)[1:] / ROUND_STEPS)
    return {min(int(number) * ROUND_STEPS, total_steps) for number in rounds}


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
