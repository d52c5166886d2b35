"""What a method needs of a network, and what it offers a task.

Time runs from the data at t = 0 to unit Gaussian noise at t = 1.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

Batch = Float[Array, "batch *shape"]
Times = Float[Array, "batch times"]
Condition = Float[Array, "batch ..."]
Scalar = Float[Array, ""]
StepTimes = Float[np.ndarray, "steps times"]

TrainingNetwork = Callable[[Batch, Times, Condition], tuple[Batch, Any]]
"""Also returns its updated state, such as batch statistics, which the loss hands back unread."""

Loss = tuple[Scalar, tuple[dict[str, Scalar], Any]]
"""The loss, then figures to log and the network's state: the form of `jax.grad(has_aux=True)`."""


def _unchanged(values: Any) -> Any:
    return values


class Network(NamedTuple):
    """For sampling. Its embeddings stand apart, so that no step computes them again."""

    body: Callable[[Batch, Any, Any], Batch]
    """Takes one embedded time for all rows, and each row's embedded condition."""
    embed_times: Callable[[Times], Any] = _unchanged
    embed_condition: Callable[[Condition], Any] = _unchanged
    unroll: int = 1
    """Steps in each pass of the compiled loop."""

    def walk(self, step: Callable[[Batch, Any], Batch], noise: Batch, schedule: Any) -> Batch:
        """Take a `step` with each row of the `schedule`."""
        return jax.lax.scan(lambda x, at: (step(x, at), None), noise, schedule, unroll=self.unroll)[
            0
        ]

    def at_each(self, times: StepTimes) -> Any:
        """The embedding of each step's time, as arrays [steps, 1, ...] to scan over."""
        return jax.tree.map(lambda x: x[:, None], self.embed_times(jnp.asarray(times)))


class Method(Protocol):
    time_inputs: ClassVar[int]

    def loss(
        self, network: TrainingNetwork, key: PRNGKeyArray, data: Batch, condition: Condition
    ) -> Loss: ...

    def step_times(self, steps: int) -> StepTimes: ...

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch: ...


def per_row(values: Shaped[Array, " batch"], like: Array) -> Array:
    """`values`, shaped to broadcast against the rows of `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def interpolate(data: Batch, noise: Batch, t: Float[Array, " batch"]) -> Batch:
    """The straight path of flow matching (eq. 10 of the site paper)."""
    return data + per_row(t, data) * (noise - data)
