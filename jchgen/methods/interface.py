"""What a method needs of a network, and what it offers a task.

Time runs from the data at t = 0 to unit Gaussian noise at t = 1.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

Batch = Float[Array, "batch *shape"]
Times = Float[Array, "batch times"]
Condition = Float[Array, "batch ..."]
Scalar = Float[Array, ""]

Network = Callable[[Batch, Times, Condition], Batch]
TrainingNetwork = Callable[[Batch, Times, Condition], tuple[Batch, Any]]
"""Also returns its updated state, such as batch statistics, which the loss hands back unread."""

Loss = tuple[Scalar, tuple[dict[str, Scalar], Any]]
"""The loss, then figures to log and the network's state: the form of `jax.grad(has_aux=True)`."""


class Method(Protocol):
    time_inputs: ClassVar[int]

    def loss(
        self, network: TrainingNetwork, key: PRNGKeyArray, data: Batch, condition: Condition
    ) -> Loss: ...

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch: ...


def per_row(values: Shaped[Array, " batch"], like: Array) -> Array:
    """`values`, shaped to broadcast against the rows of `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def shared_times(like: Batch, *times: Scalar) -> Times:
    return jnp.broadcast_to(jnp.stack(times), (len(like), len(times)))


def interpolate(data: Batch, noise: Batch, t: Float[Array, " batch"]) -> Batch:
    """The straight path of flow matching (eq. 10 of the site paper)."""
    return data + per_row(t, data) * (noise - data)
