"""What a family of predictors must do. It sees frames in units of the RMS of their history."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Key, PRNGKeyArray

from jchgen.base.errors import UserError
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.noise import Frames, root_mean_square, with_noise
from jchgen.inference.batching import draw_key
from jchgen.inference.family import Batch, Family
from jchgen.methods.interface import Loss
from jchgen.training.step import Objective, Variables

Draws = Complex[Array, "batch draws frames antennas subcarriers"]
DrawKeys = Key[Array, "batch draws"]
Flagged = tuple[Draws, Bool[Array, " batch"]]
"""Draws, and which histories were too fast to follow."""
Trial = Callable[[Variables], tuple[np.ndarray, np.ndarray]]
"""From variables to the validation data's true futures [n, ...] and their draws [n, draws, ...]."""


class Settings(NamedTuple):
    draws: int | None
    horizon: int
    steps: int | None


@dataclass(frozen=True, eq=False, repr=False)
class ForecastFamily(Family):
    config: ForecastConfig
    grid: tuple[int, int]
    """Antennas and subcarriers."""

    @classmethod
    def read(cls, config: Any, data: dict[str, Any], run: Path) -> Self:
        antennas, subcarriers = data["grid"]
        return cls(config, (antennas, subcarriers))

    @classmethod
    def unused(cls, config: Any, info: Any) -> dict[str, str]:
        unused = super().unused(config, info)
        if info:
            unused["synthetic"] = "with --data, nothing is simulated"
        else:
            unused |= dict.fromkeys(("holdout", "split_seed"), "there is no --data to split")
        if config.init is None:
            unused["fine_tune_rate"] = "there is no --init to fine-tune"
        return unused

    @abstractmethod
    def activations(self, draws: int) -> int:
        """Values per sequence in the widest layer."""

    @abstractmethod
    def loss(
        self, variables: Variables, key: PRNGKeyArray, history: Frames, future: Frames
    ) -> Loss: ...

    @abstractmethod
    def forecast(
        self, weights: Any, keys: DrawKeys | None, history: Frames, horizon: int, steps: Any
    ) -> Draws:
        """A draw for each key; without keys, the point forecast as the only draw."""

    def calibration(self, trial: Trial | None) -> Callable[[Variables], Variables] | None:
        """What adjusts the trained variables, if anything. Without validation data, no `trial`."""
        return None

    def require_horizon(self, horizon: int) -> None:
        """Refuse one that it cannot reach."""

    def too_fast(self, history: Frames) -> Bool[Array, " batch"]:
        """Whether a history changes faster than it can follow."""
        return jnp.zeros(len(history), bool)

    def too_fast_error(self, what: str) -> UserError:
        return UserError(f"{what} changes too fast. Use frames that are closer in time.")

    def objective(self) -> Objective:
        """On a batch's `csi`, with noise on its history; or on sequences that it makes."""
        config = self.config

        def loss(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
            data_key, noise_key, loss_key = jax.random.split(key, 3)
            if (csi := batch.get("csi")) is None:  # each device makes the rows that it is dealt
                keys = jax.random.split(data_key, config.batch_size)[batch["row"]]
                csi = config.synthetic.sequences(keys, config.history + config.horizon)
            history = with_noise(noise_key, csi[:, : config.history], config.snr_db)
            unit = 1 / root_mean_square(history)
            return self.loss(variables, loss_key, history * unit, csi[:, config.history :] * unit)

        return Objective(self.initialise, loss)

    def sample(
        self, weights: Any, keys: DrawKeys | None, history: Frames, settings: Settings
    ) -> Flagged:
        """At the scale of `history`."""
        scale = root_mean_square(history)
        history *= 1 / scale
        future = self.forecast(weights, keys, history, settings.horizon, settings.steps)
        chex.assert_shape(future, (len(history), settings.draws or 1, settings.horizon, *self.grid))
        return future * scale[:, None], self.too_fast(history)

    def outputs(self, weights: Any, seed: Array, batch: Batch, settings: Settings) -> Flagged:
        """All draws of a row at once, as they share the work on its history."""
        each_draw = jax.vmap(jax.vmap(draw_key, (None, None, 0)), (None, 0, None))
        keys = each_draw(seed, batch.row, jnp.arange(settings.draws)) if settings.draws else None
        return self.sample(weights, keys, batch.inputs, settings)
