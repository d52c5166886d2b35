"""Train many small models of one kind side by side, in memory, with the common updates.

An accelerator takes them all at once under `vmap`. A CPU is fastest with one on each core.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jchgen.base.devices import on_cpu
from jchgen.base.errors import UserError
from jchgen.base.threads import CORES
from jchgen.data.pipeline import Round
from jchgen.methods.interface import Loss
from jchgen.training.step import Objective, State, Stepper, Variables

MOST_PER_ACCELERATOR = 32


@dataclass(frozen=True)
class Member:
    seed: int
    """Members of one seed start from the same weights, and draw the same noise at each step."""
    rounds: Callable[[], Iterator[Round]]


def fit_all(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    steps: int,
    members: Sequence[Member],
    on_steps: Callable[[int], None],
) -> Iterator[tuple[int, Variables]]:
    """Each member's number and weights, as it finishes. `on_steps` counts anyone's updates.

    `optimizer` must treat each weight on its own, as a norm over all would tie members together.
    """
    stepper = group_stepper(objective, optimizer)
    size = 1 if on_cpu() else MOST_PER_ACCELERATOR
    groups = [range(len(members))[at : at + size] for at in range(0, len(members), size)]
    abandoned, one_at_a_time = threading.Event(), threading.Lock()

    @jax.jit
    def begin(seeds: Array) -> State:
        return stepper.state_of(jax.vmap(objective.initialise)(jax.vmap(jax.random.key)(seeds)))

    def fit_group(group: range) -> list[tuple[int, Variables]]:
        seeds = np.array([members[number].seed for number in group], np.uint32)
        feeds = [members[number].rounds() for number in group]
        with one_at_a_time:  # so that threads do not each compile the same program
            state = begin(seeds)
        step = 0
        while step < steps and not abandoned.is_set():
            batches = _stacked([next(feed) for feed in feeds], seeds)
            length = min(len(batches["seed"]), steps - step)
            if step == 0:
                with one_at_a_time:
                    stepper.advance.lower(state, batches, length).compile()
            state, figures = stepper.advance(state, batches, length)
            if not np.isfinite(figures["loss"]):
                raise UserError(f"Training diverged by step {step + length:,}. Try other settings.")
            step += length
            with one_at_a_time:
                on_steps(length * len(group))
        weights = jax.device_get(state.average)
        return [(n, jax.tree.map(lambda x, i=i: x[i], weights)) for i, n in enumerate(group)]

    with ThreadPoolExecutor(CORES if on_cpu() else 1) as pool:
        try:
            for finished in as_completed([pool.submit(fit_group, group) for group in groups]):
                yield from finished.result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def group_stepper(objective: Objective, optimizer: optax.GradientTransformation) -> Stepper:
    """For weights and batches with an axis of members."""
    return Stepper(replace(objective, loss=partial(_group_loss, objective)), optimizer)


@jax.jit
def _stacked(rounds: list[Round], seeds: Array) -> Round:
    """[steps, members, batch, ...]."""
    batches = jax.tree.map(lambda *each: jnp.stack(each, axis=1), *rounds)
    steps = len(next(iter(batches.values())))
    return batches | {"seed": jnp.broadcast_to(seeds, (steps, len(seeds)))}


def _group_loss(
    objective: Objective, variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]
) -> Loss:
    """A sum, so each member gets the gradient that it would get alone."""

    def one(variables: Variables, batch: dict[str, Array]) -> Loss:
        return objective.loss(variables, jax.random.fold_in(key, batch["seed"]), batch)

    losses, (_, updated) = jax.vmap(one)(variables, batch)
    return losses.sum(), ({}, updated)
