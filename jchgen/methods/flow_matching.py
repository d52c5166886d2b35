"""Flow matching, sampled by Euler steps (eq. 10 to 13 of the site paper)."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.settings import Count
from jchgen.methods.interface import (
    Batch,
    Condition,
    Loss,
    Network,
    StepTimes,
    TrainingNetwork,
    interpolate,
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

    def step_times(self, steps: int) -> StepTimes:
        return np.linspace(1, 0, steps, endpoint=False)[:, None]

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch:
        given = network.embed_condition(condition)

        def step(x: Batch, time: Any) -> Batch:
            return x - network.body(x, time, given) / steps

        return network.walk(step, noise, network.at_each(self.step_times(steps)))
