"""Diffusion, sampled by DDIM (eq. 7 to 9 of the site paper)."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from annotated_types import Ge, Le
from jaxtyping import Array, Float, Integer, PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.errors import UserError
from jchgen.base.settings import Count, NonNegative, Positive, ProperShare
from jchgen.methods.interface import (
    Batch,
    Condition,
    Loss,
    Network,
    StepTimes,
    TrainingNetwork,
    per_row,
)


@dataclass(frozen=True)
class Diffusion:
    kind: Suppress[Literal["diffusion"]] = field(default="diffusion", kw_only=True)
    time_inputs: ClassVar[int] = 1

    steps: Count = 150
    """DDIM steps per sample (at most --method.levels), unless sampling asks for another number."""
    levels: Annotated[int, Ge(1), Le(10_000)] = 1000
    """Noise levels that training draws from."""
    schedule: Literal["linear", "cosine"] = "linear"
    """The noise schedule: β from 1e-4 to 0.02, or Nichol and Dhariwal's cosine."""
    spacing: Literal["trailing", "leading"] = "trailing"
    """The even steps start at the highest level; or end at the lowest, and start a stride lower."""
    predicts: Literal["noise", "data", "velocity"] = "noise"
    """What the network outputs. The velocity is √ᾱ·noise − √(1 − ᾱ)·data."""
    huber: Positive | None = None
    """The δ of a Huber loss. None: the squared error."""
    condition_dropout: ProperShare = 0.1
    """Share of training rows whose condition is set to zero."""
    guidance: NonNegative = 0.0
    """Weight of classifier-free guidance. Any but 0 doubles the cost of sampling."""
    clip: Positive | None = None
    """A bound on the data's values, to which each estimate of the clean sample is held."""

    def signal_and_noise(self) -> Float[np.ndarray, "levels 2"]:
        """√ᾱ and √(1 − ᾱ) at each level. Level 0 is the clean data."""
        if self.schedule == "linear":
            beta = np.linspace(1e-4, 0.02, self.levels)
        else:
            curve = np.cos((np.linspace(0, 1, self.levels + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
            beta = np.minimum(1 - curve[1:] / curve[:-1], 0.999)
        alpha_bar = np.append(1, np.cumprod(1 - beta))
        return np.sqrt(np.column_stack([alpha_bar, 1 - alpha_bar]))

    def loss(
        self, network: TrainingNetwork, key: PRNGKeyArray, data: Batch, condition: Condition
    ) -> Loss:
        level_key, noise_key, drop_key = jax.random.split(key, 3)
        level = jax.random.randint(level_key, (len(data),), 1, self.levels + 1)
        alpha, sigma = (per_row(x, data) for x in jnp.asarray(self.signal_and_noise())[level].T)
        noise = jax.random.normal(noise_key, data.shape)
        dropped = jax.random.bernoulli(drop_key, self.condition_dropout, (len(data),))
        condition = jnp.where(per_row(dropped, condition), 0, condition)
        times = level[:, None] / self.levels
        estimate, state = network(alpha * data + sigma * noise, times, condition)
        targets = {"noise": noise, "data": data, "velocity": alpha * noise - sigma * data}
        missed = estimate - targets[self.predicts]
        error = jnp.mean(missed**2)
        loss = optax.huber_loss(missed, delta=self.huber).mean() if self.huber else error
        return loss, ({"error": error}, state)

    def step_levels(self, steps: int) -> Integer[np.ndarray, " stops"]:
        """The level that each step starts from, and then 0."""
        if steps > self.levels:
            raise UserError(
                f"--steps {steps}: the diffusion schedule has only {self.levels} levels."
            )
        if self.spacing == "leading" and steps > 1:  # a lone step would take the noise for data
            return np.append(1 + self.levels // steps * np.arange(steps)[::-1], 0)
        return np.linspace(self.levels, 0, steps + 1).round().astype(int)

    def step_times(self, steps: int) -> StepTimes:
        return self.step_levels(steps)[:-1, None] / self.levels

    def sample(self, network: Network, noise: Batch, condition: Condition, steps: int) -> Batch:
        given = network.embed_condition(condition)
        blank = network.embed_condition(jnp.zeros_like(condition)) if self.guidance else None

        def step(x: Batch, schedule: tuple[Any, Array, Array]) -> Batch:
            time, (alpha, sigma), (next_alpha, next_sigma) = schedule
            output = network.body(x, time, given)
            if self.guidance:
                output += self.guidance * (output - network.body(x, time, blank))
            clean = {
                "noise": (x - sigma * output) / alpha,
                "data": output,
                "velocity": alpha * x - sigma * output,
            }[self.predicts]
            if self.clip is not None:
                clean = clean.clip(-self.clip, self.clip)
            epsilon = (x - alpha * clean) / sigma
            return next_alpha * clean + next_sigma * epsilon

        scales = jnp.asarray(self.signal_and_noise()[self.step_levels(steps)])
        times = network.at_each(self.step_times(steps))
        return network.walk(step, noise, (times, scales[:-1], scales[1:]))
