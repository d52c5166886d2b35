"""MeanFlow: learn the mean velocity u over [r, t], so that a single step spans the whole flow.

The network sees the times (t, t − r).
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.settings import Count, Share
from jchgen.methods.interface import (
    Batch,
    Condition,
    Loss,
    Network,
    StepTimes,
    TrainingNetwork,
    interpolate,
    per_row,
)

SMALLEST_DIVISOR = 0.05
# Sampling asks for r = 0 and t = 1, which a continuous distribution of times would never give.
SHARE_FROM_NOISE = 0.15
SHARE_TO_DATA = 0.4
LOGIT_MEAN = -0.4

RowTimes = Float[Array, " batch"]


@dataclass(frozen=True)
class MeanFlow:
    kind: Suppress[Literal["mean_flow"]] = field(default="mean_flow", kw_only=True)
    time_inputs: ClassVar[int] = 2

    steps: Count = 1
    """Network evaluations per sample, unless sampling asks for another number."""
    predicts: Literal["data", "velocity"] = "data"
    """What the network outputs. Data lie on a smaller manifold, which suits a narrow network."""
    times: Literal["uniform", "logit_normal"] = "uniform"
    """Where r and t come from. uniform also puts weight on r = 0 and on t = 1."""
    own_tangent: bool = True
    """Take the JVP along the network's own velocity, which is far less noisy than the row's."""
    interval_share: Share = 0.5
    """Share of training rows with r < t. The others are plain flow matching, and need no JVP."""
    weight_power: Share = 1.0
    """Each row's squared error is divided by this power of itself, which tames the JVP's spikes."""

    def loss(
        self, network: TrainingNetwork, key: PRNGKeyArray, data: Batch, condition: Condition
    ) -> Loss:
        """Regress u on v − (t − r)·du/dt, the MeanFlow identity."""
        time_key, noise_key = jax.random.split(key)
        intervals = round(self.interval_share * len(data))
        r, t = self._draw_times(time_key, len(data), intervals)
        noise = jax.random.normal(noise_key, data.shape)
        x = interpolate(data, noise, t)
        target = self._velocity(x, data if self.predicts == "data" else noise - data, t)

        def mean_velocity(x: Array, r: Array, t: Array, condition: Array) -> tuple[Array, Any]:
            output, state = network(x, jnp.stack([t, t - r], axis=-1), condition)
            return self._velocity(x, output, t), state

        if intervals:
            x_i, r_i, t_i, condition_i = (part[:intervals] for part in (x, r, t, condition))
            tangent = target[:intervals]
            if self.own_tangent:
                tangent, _ = mean_velocity(x_i, t_i, t_i, condition_i)
            _, du_dt = jax.jvp(
                lambda x, t: mean_velocity(x, r_i, t, condition_i)[0],
                (x_i, t_i),
                (tangent, jnp.ones_like(t_i)),
            )
            target = target.at[:intervals].add(-per_row(t_i - r_i, du_dt) * du_dt)

        u, state = mean_velocity(x, r, t, condition)
        errors = ((u - jax.lax.stop_gradient(target)) ** 2).reshape(len(data), -1).mean(axis=1)
        weights = jax.lax.stop_gradient(errors + 1e-3) ** -self.weight_power
        return jnp.mean(weights * errors), ({"error": errors.mean()}, state)

    def step_times(self, steps: int) -> StepTimes:
        return np.column_stack([np.linspace(1, 0, steps, endpoint=False), np.ones(steps) / steps])

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch:
        given, times = network.embed_condition(condition), self.step_times(steps)

        def step(x: Batch, at: tuple[Array, Any]) -> Batch:
            t, time = at
            return x - self._velocity(x, network.body(x, time, given), t) / steps

        return network.walk(step, noise, (jnp.asarray(times[:, :1]), network.at_each(times)))

    def _velocity(self, x: Batch, output: Batch, t: Float[Array, " #batch"]) -> Batch:
        if self.predicts == "velocity":
            return output
        return (x - output) / per_row(jnp.maximum(t, SMALLEST_DIVISOR), x)

    def _draw_times(
        self, key: PRNGKeyArray, rows: int, intervals: int
    ) -> tuple[RowTimes, RowTimes]:
        """r ≤ t, with r < t in only the first `intervals` rows."""
        if self.times == "logit_normal":
            r, t = jnp.sort(jax.nn.sigmoid(jax.random.normal(key, (2, rows)) + LOGIT_MEAN), axis=0)
        else:
            first, second, from_noise, to_data = jax.random.uniform(key, (4, rows))
            t = jnp.where(from_noise < SHARE_FROM_NOISE, 1.0, jnp.maximum(first, second))
            r = jnp.where(to_data < SHARE_TO_DATA, 0.0, jnp.minimum(first, second))
        return jnp.where(jnp.arange(rows) < intervals, r, t), t
