"""What a family of predictors must do. It sees frames in units of the RMS of their history."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Key, PRNGKeyArray

from jchgen.base.errors import UserError
from jchgen.data.dataset import Timing
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.findings import Findings
from jchgen.forecast.noise import Frames, root_mean_square, with_noise
from jchgen.inference.batching import draw_key
from jchgen.inference.family import Batch, Family
from jchgen.methods.interface import Loss
from jchgen.training.step import Objective, Variables

Draws = Complex[Array, "batch draws frames antennas subcarriers"]
DrawKeys = Key[Array, "batch draws"]
Flagged = tuple[Draws, Bool[Array, "batch findings"]]
"""Draws, and the fields of `Findings` for each history."""
Trial = Callable[[Variables], tuple[np.ndarray, np.ndarray]]
"""From variables to the validation data's true futures [n, ...] and their draws [n, draws, ...]."""


class Settings(NamedTuple):
    draws: int | None
    horizon: int
    steps: int | None
    link: Timing = Timing()


class Histories(NamedTuple):
    csi: Frames
    times: Float[Array, "batch history+horizon"]
    """In frames."""


@dataclass(frozen=True, eq=False, repr=False)
class ForecastFamily(Family):
    config: ForecastConfig
    grid: tuple[int, int]
    """The antennas and subcarriers that it was trained on."""
    takes_gaps: ClassVar[bool] = False
    """Whether a history may have uneven times, and zeros where nothing was measured."""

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
        """Values per sequence in the widest layer, on its own grid."""

    @abstractmethod
    def loss(
        self, variables: Variables, key: PRNGKeyArray, history: Frames, future: Frames
    ) -> Loss: ...

    def recorded_loss(
        self,
        variables: Variables,
        key: PRNGKeyArray,
        given: Histories,
        future: Frames,
        link: Timing,
    ) -> Loss:
        """On a user's recordings, which a family that `takes_gaps` may have to repair."""
        return self.loss(variables, key, given.csi, future)

    @abstractmethod
    def forecast(
        self, weights: Any, keys: DrawKeys | None, history: Frames, horizon: int, steps: Any
    ) -> Draws:
        """A draw for each key; without keys, the point forecast as the only draw."""

    def flagged_forecast(
        self, weights: Any, keys: DrawKeys | None, given: Histories, settings: Settings
    ) -> Flagged:
        """`forecast`, for a family that reads the times and the link too, or repairs its input."""
        future = self.forecast(weights, keys, given.csi, settings.horizon, settings.steps)
        too_fast = np.array(Findings._fields) == "too_fast"
        return future, self.too_fast(given.csi)[:, None] & too_fast[None]

    def calibration(self, trial: Trial | None) -> Callable[[Variables], Variables] | None:
        """What adjusts the trained variables, if anything. Without validation data, no `trial`."""
        return None

    def frames_read(self, what: str, frames: int, grid: tuple[int, ...]) -> int:
        """How many of the last frames it forecasts from. Refuse a shape that it cannot take."""
        if grid != self.grid or frames < self.config.history:
            raise UserError(
                "{} has {} frames of {} antennas × {} subcarriers, and this model needs {} of {} × "
                "{}. Use `pretrained`, which takes any shape.".format(
                    what, frames, *grid, self.config.history, *self.grid
                )
            )
        return self.config.history

    def require_horizon(self, horizon: int) -> None:
        """Refuse one that it cannot reach."""

    def too_fast(self, history: Frames) -> Bool[Array, " batch"]:
        """Whether a history changes faster than it can follow."""
        return jnp.zeros(len(history), bool)

    def too_fast_error(self, what: str) -> UserError:
        return UserError(f"{what} changes too fast. Use frames that are closer in time.")

    def objective(self, link: Timing | None = None) -> Objective:
        """On a batch's `csi`, with noise on its history; or on sequences that it makes."""
        config = self.config

        def loss(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
            data_key, noise_key, loss_key = jax.random.split(key, 3)
            if (csi := batch.get("csi")) is None:  # each device makes the rows that it is dealt
                keys = jax.random.split(data_key, config.batch_size)[batch["row"]]
                csi = config.synthetic.sequences(keys, config.history + config.horizon)
            history = with_noise(noise_key, csi[:, : config.history], config.snr_db)
            unit = 1 / root_mean_square(history)
            history, future = history * unit, csi[:, config.history :] * unit
            if "times" in batch:
                given = Histories(history, batch["times"])
                return self.recorded_loss(variables, loss_key, given, future, link or Timing())
            return self.loss(variables, loss_key, history, future)

        return Objective(self.initialise, loss)

    def sample(
        self, weights: Any, keys: DrawKeys | None, given: Histories, settings: Settings
    ) -> Flagged:
        """At the scale of the histories."""
        scale = root_mean_square(given.csi)
        given = given._replace(csi=given.csi * (1 / scale))
        future, found = self.flagged_forecast(weights, keys, given, settings)
        rows, _, *grid = given.csi.shape
        chex.assert_shape(future, (rows, settings.draws or 1, settings.horizon, *grid))
        return future * scale[:, None], found

    def outputs(self, weights: Any, seed: Array, batch: Batch, settings: Settings) -> Flagged:
        """All draws of a row at once, as they share the work on its history."""
        each_draw = jax.vmap(jax.vmap(draw_key, (None, None, 0)), (None, 0, None))
        keys = each_draw(seed, batch.row, jnp.arange(settings.draws)) if settings.draws else None
        return self.sample(weights, keys, batch.inputs, settings)
