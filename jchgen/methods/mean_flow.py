"""MeanFlow: learn the mean velocity u over [r, t], so that a single step spans the whole flow.

The network sees the times (t, t − r) and estimates the clean sample, which lies on a far smaller
manifold than the velocity does; u follows from that estimate.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.settings import Count, Share
from jchgen.methods.interface import (
    Batch,
    Condition,
    Loss,
    Network,
    Scalar,
    TrainingNetwork,
    interpolate,
    per_row,
    shared_times,
)

SMALLEST_DIVISOR = 0.05
# Sampling asks for r = 0 and t = 1, which a continuous distribution of times would never give.
SHARE_FROM_NOISE = 0.15
SHARE_TO_DATA = 0.4

RowTimes = Float[Array, " batch"]


@dataclass(frozen=True)
class MeanFlow:
    kind: Suppress[Literal["mean_flow"]] = field(default="mean_flow", kw_only=True)
    time_inputs: ClassVar[int] = 2

    steps: Count = 1
    """Network evaluations per sample, unless sampling asks for another number."""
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
        r, t = _draw_times(time_key, len(data), intervals)
        x = interpolate(data, jax.random.normal(noise_key, data.shape), t)
        target = _velocity(x, data, t)

        def mean_velocity(x: Array, r: Array, t: Array, condition: Array) -> tuple[Array, Any]:
            clean, state = network(x, jnp.stack([t, t - r], axis=-1), condition)
            return _velocity(x, clean, t), state

        if intervals:
            x_i, r_i, t_i, condition_i = (part[:intervals] for part in (x, r, t, condition))
            # The network's own velocity is a far less noisy tangent than that of the single row.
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

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch:
        def step(x: Batch, t: Scalar) -> tuple[Batch, None]:
            times = shared_times(x, t, jnp.float32(1 / steps))
            return x - _velocity(x, network(x, times, condition), times[:, 0]) / steps, None

        return jax.lax.scan(step, noise, jnp.linspace(1, 0, steps, endpoint=False))[0]


def _velocity(x: Batch, clean: Batch, t: RowTimes) -> Batch:
    return (x - clean) / per_row(jnp.maximum(t, SMALLEST_DIVISOR), x)


def _draw_times(key: PRNGKeyArray, rows: int, intervals: int) -> tuple[RowTimes, RowTimes]:
    """r ≤ t, with r < t in only the first `intervals` rows."""
    first, second, from_noise, to_data = jax.random.uniform(key, (4, rows))
    t = jnp.where(from_noise < SHARE_FROM_NOISE, 1.0, jnp.maximum(first, second))
    r = jnp.where(to_data < SHARE_TO_DATA, 0.0, jnp.minimum(first, second))
    return jnp.where(jnp.arange(rows) < intervals, r, t), t
