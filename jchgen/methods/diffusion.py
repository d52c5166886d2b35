"""Diffusion, sampled by DDIM (eq. 7 to 9 of the site paper)."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.errors import UserError
from jchgen.base.settings import Count, NonNegative, Positive, ProperShare
from jchgen.methods.interface import (
    Batch,
    Condition,
    Loss,
    Network,
    TrainingNetwork,
    per_row,
    shared_times,
)

LEVELS = 1000


Schedule = Literal["linear", "cosine"]


def signal_and_noise(schedule: Schedule = "linear") -> Float[np.ndarray, "levels 2"]:
    """√ᾱ and √(1 − ᾱ) at each level. Level 0 is the clean data."""
    if schedule == "linear":
        beta = np.linspace(1e-4, 0.02, LEVELS)
    else:
        curve = np.cos((np.linspace(0, 1, LEVELS + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
        beta = np.minimum(1 - curve[1:] / curve[:-1], 0.999)
    alpha_bar = np.append(1, np.cumprod(1 - beta))
    return np.sqrt(np.column_stack([alpha_bar, 1 - alpha_bar]))


@dataclass(frozen=True)
class Diffusion:
    kind: Suppress[Literal["diffusion"]] = field(default="diffusion", kw_only=True)
    time_inputs: ClassVar[int] = 1

    steps: Count = 150
    """DDIM steps per sample (at most 1,000), unless sampling asks for another number."""
    schedule: Schedule = "linear"
    """The noise schedule: β from 1e-4 to 0.02, or Nichol and Dhariwal's cosine."""
    predicts: Literal["noise", "data"] = "noise"
    """What the network outputs."""
    condition_dropout: ProperShare = 0.1
    """Share of training rows whose condition is set to zero."""
    guidance: NonNegative = 0.0
    """Weight of classifier-free guidance. Any but 0 doubles the cost of sampling."""
    clip: Positive | None = None
    """A bound on the data's values, to which each estimate of the clean sample is held."""

    def loss(
        self, network: TrainingNetwork, key: PRNGKeyArray, data: Batch, condition: Condition
    ) -> Loss:
        level_key, noise_key, drop_key = jax.random.split(key, 3)
        level = jax.random.randint(level_key, (len(data),), 1, LEVELS + 1)
        alpha, sigma = (
            per_row(x, data) for x in jnp.asarray(signal_and_noise(self.schedule))[level].T
        )
        noise = jax.random.normal(noise_key, data.shape)
        dropped = jax.random.bernoulli(drop_key, self.condition_dropout, (len(data),))
        condition = jnp.where(per_row(dropped, condition), 0, condition)
        estimate, state = network(alpha * data + sigma * noise, level[:, None] / LEVELS, condition)
        error = jnp.mean((estimate - (noise if self.predicts == "noise" else data)) ** 2)
        return error, ({"error": error}, state)

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch:
        if steps > LEVELS:
            raise UserError(f"--steps {steps}: the diffusion schedule has only {LEVELS} levels.")

        def step(x: Batch, schedule: tuple[Array, Array, Array]) -> tuple[Batch, None]:
            t, (alpha, sigma), (next_alpha, next_sigma) = schedule
            times = shared_times(x, t)
            output = network(x, times, condition)
            if self.guidance:
                output += self.guidance * (output - network(x, times, jnp.zeros_like(condition)))
            clean = output if self.predicts == "data" else (x - sigma * output) / alpha
            if self.clip is not None:
                clean = clean.clip(-self.clip, self.clip)
            epsilon = (x - alpha * clean) / sigma
            return next_alpha * clean + next_sigma * epsilon, None

        levels = np.linspace(LEVELS, 0, steps + 1).round().astype(int)
        scales = jnp.asarray(signal_and_noise(self.schedule)[levels])
        return jax.lax.scan(
            step, noise, (jnp.asarray(levels[:-1] / LEVELS), scales[:-1], scales[1:])
        )[0]
