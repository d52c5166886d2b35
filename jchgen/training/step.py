"""The training state, and the compiled updates of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jchgen.base import devices
from jchgen.data.pipeline import Round
from jchgen.methods.interface import Loss
from jchgen.training.config import Optimizer, TrainConfig

Variables = dict[str, Any]
"""Flax collections. Only "params" gets gradients."""
Figures = dict[str, Float[Array, ""]]


@dataclass(frozen=True)
class Objective:
    """All that the trainer knows of a task."""

    initialise: Callable[[PRNGKeyArray], Variables]
    loss: Callable[[Variables, PRNGKeyArray, dict[str, Array]], Loss]
    """Its auxiliary output is the figures to log and the collections that the network updated."""
    validate: Callable[[Variables], dict[str, float]] | None = None
    criterion: str = ""
    """The validation score by which weights are the best: the lowest."""
    calibrate: Callable[[Variables], Variables] | None = None
    """Applied to the averaged weights after the last step."""


class State(NamedTuple):
    step: Int[Array, ""]
    variables: Variables
    average: Variables
    optimizer: Any


class Stepper:
    def __init__(
        self,
        objective: Objective,
        optimizer: optax.GradientTransformation,
        ema_decay: float = 0.0,
        seed: int = 0,
        sharding: NamedSharding | None = None,
    ) -> None:
        """`sharding` is the state's. Batches bring their own, and XLA sums the gradients."""
        self._objective, self._optimizer = objective, optimizer
        self._ema_decay, self._seed, self._sharding = ema_decay, seed, sharding
        self.advance = devices.compiled(self._advance, donate_argnums=0)

    @classmethod
    def of(
        cls,
        objective: Objective,
        config: TrainConfig,
        total_steps: int,
        sharding: NamedSharding | None = None,
    ) -> "Stepper":
        optimizer = _adam(config.optimizer, total_steps)
        return cls(objective, optimizer, config.optimizer.ema_decay, config.seed, sharding)

    def initial_state(self) -> State:
        return self.state_of(self._objective.initialise(self._key(0)))

    def state_of(self, variables: Variables) -> State:
        return State(jnp.int32(0), variables, variables, self._optimizer.init(variables["params"]))

    def _advance(
        self, state: State, batches: Round, steps: int | Int[Array, ""] | None = None
    ) -> tuple[State, Figures]:
        """Update from the state's place in the round, and sum the figures.

        One program serves every number of `steps`. None makes one update without a loop, within
        which a CPU is slower.
        """

        @jax.jit  # so that it is traced once
        def update(state: State) -> tuple[State, Figures]:
            return self._update(state, jax.tree.map(lambda x: x[state.step % len(x)], batches))

        def add_update(_: Array, so_far: tuple[State, Figures]) -> tuple[State, Figures]:
            state, figures = update(so_far[0])
            return state, optax.tree.add(so_far[1], figures)

        if steps is None:
            return update(state)
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), update.eval_shape(state)[1])
        return jax.lax.fori_loop(0, steps, add_update, (state, zeros))

    def _update(self, state: State, batch: dict[str, Array]) -> tuple[State, Figures]:
        step, params = state.step + 1, state.variables["params"]

        def loss(params: Any) -> Loss:
            return self._objective.loss(
                state.variables | {"params": params}, self._key(step), batch
            )

        (value, (figures, updated)), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        change, optimizer = self._optimizer.update(gradient, state.optimizer, params)
        learned = {**updated, "params": optax.apply_updates(params, change)}
        variables = state.variables | learned

        average = variables
        if self._ema_decay:
            # The decay starts low, so that the initial weights soon leave the average.
            decay = jnp.minimum(self._ema_decay, step / (step + 9))
            earlier = {name: state.average[name] for name in learned}
            average = variables | optax.incremental_update(learned, earlier, 1 - decay)
        figures = {"loss": value, **figures, "gradient_norm": optax.tree.norm(gradient)}
        result = State(step, variables, average, optimizer), figures
        return (
            jax.lax.with_sharding_constraint(result, self._sharding) if self._sharding else result
        )

    def _key(self, step: int | Int[Array, ""]) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.key(self._seed), step)


def _adam(settings: Optimizer, steps: int) -> optax.GradientTransformation:
    rate = optax.warmup_cosine_decay_schedule(
        init_value=0.0,
        peak_value=settings.learning_rate,
        warmup_steps=int(settings.warmup * steps),
        decay_steps=steps,
        end_value=settings.learning_rate if settings.decay == "none" else 0.0,
    )
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        optax.adamw(rate, b2=settings.beta2, weight_decay=settings.weight_decay),
    )
