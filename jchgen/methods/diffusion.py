"""Diffusion with noise prediction, sampled by DDIM (eq. 7 to 9 of the site paper)."""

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


def signal_and_noise() -> Float[np.ndarray, "levels 2"]:
    """√ᾱ and √(1 − ᾱ) for a linear β from 1e-4 to 0.02. Level 0 is the clean data."""
    alpha_bar = np.append(1, np.cumprod(1 - np.linspace(1e-4, 0.02, LEVELS)))
    return np.sqrt(np.column_stack([alpha_bar, 1 - alpha_bar]))


@dataclass(frozen=True)
class Diffusion:
    kind: Suppress[Literal["diffusion"]] = field(default="diffusion", kw_only=True)
    time_inputs: ClassVar[int] = 1

    steps: Count = 150
    """DDIM steps per sample (at most 1,000), unless sampling asks for another number."""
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
        alpha, sigma = (per_row(x, data) for x in jnp.asarray(signal_and_noise())[level].T)
        noise = jax.random.normal(noise_key, data.shape)
        dropped = jax.random.bernoulli(drop_key, self.condition_dropout, (len(data),))
        condition = jnp.where(per_row(dropped, condition), 0, condition)
        estimate, state = network(alpha * data + sigma * noise, level[:, None] / LEVELS, condition)
        error = jnp.mean((estimate - noise) ** 2)
        return error, ({"error": error}, state)

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch:
        if steps > LEVELS:
            raise UserError(f"--steps {steps}: the diffusion schedule has only {LEVELS} levels.")

        def step(x: Batch, schedule: tuple[Array, Array, Array]) -> tuple[Batch, None]:
            t, (alpha, sigma), (next_alpha, next_sigma) = schedule
            times = shared_times(x, t)
            epsilon = network(x, times, condition)
            if self.guidance:
                epsilon += self.guidance * (epsilon - network(x, times, jnp.zeros_like(condition)))
            clean = (x - sigma * epsilon) / alpha
            if self.clip is not None:
                clean = clean.clip(-self.clip, self.clip)
                epsilon = (x - alpha * clean) / sigma
            return next_alpha * clean + next_sigma * epsilon, None

        levels = np.linspace(LEVELS, 0, steps + 1).round().astype(int)
        scales = jnp.asarray(signal_and_noise()[levels])
        return jax.lax.scan(
            step, noise, (jnp.asarray(levels[:-1] / LEVELS), scales[:-1], scales[1:])
        )[0]
