"""Flow matching, sampled by Euler steps (eq. 10 to 13 of the site paper)."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.settings import Count
from jchgen.methods.interface import (
    Batch,
    Condition,
    Loss,
    Network,
    Scalar,
    TrainingNetwork,
    interpolate,
    shared_times,
)


@dataclass(frozen=True)
class FlowMatching:
    kind: Suppress[Literal["flow_matching"]] = field(default="flow_matching", kw_only=True)
    time_inputs: ClassVar[int] = 1

    steps: Count = 10
    """Euler steps per sample, unless sampling asks for another number."""

    def loss(
        self, network: TrainingNetwork, key: PRNGKeyArray, data: Batch, condition: Condition
    ) -> Loss:
        time_key, noise_key = jax.random.split(key)
        t = jax.random.uniform(time_key, (len(data),))
        noise = jax.random.normal(noise_key, data.shape)
        velocity, state = network(interpolate(data, noise, t), t[:, None], condition)
        error = jnp.mean((velocity - (noise - data)) ** 2)
        return error, ({"error": error}, state)

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch:
        def step(x: Batch, t: Scalar) -> tuple[Batch, None]:
            return x - network(x, shared_times(x, t), condition) / steps, None

        return jax.lax.scan(step, noise, jnp.linspace(1, 0, steps, endpoint=False))[0]
