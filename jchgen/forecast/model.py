"""A trained predictor: on NumPy arrays, as a pure function, and as a stream."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.data.dataset import as_sequences
from jchgen.data.time_axis import require_time_along_frames
from jchgen.forecast.family import ForecastFamily, Settings
from jchgen.forecast.stream import Stream
from jchgen.inference.batching import full_batch, whole, writable
from jchgen.inference.model import Model, Progress
from jchgen.inference.portable import RowFunction

MOST_DRAWS = 1000
MOST_FRAMES = 1000

History = Complex[np.ndarray, "n frames antennas subcarriers"]


class ForecastModel(Model[ForecastFamily]):
    task = "forecast"

    @property
    def grid(self) -> tuple[int, int]:
        return self.family.grid

    def settings(
        self, draws: int | None, horizon: int | None = None, steps: int | None = None
    ) -> Settings:
        """A call's, checked, with the run's in place of None. No `draws`: the point forecast."""
        horizon = self.config.horizon if horizon is None else horizon
        self.family.require_horizon(horizon)
        return Settings(
            None if draws is None else whole("draws", draws, 1, MOST_DRAWS),
            whole("horizon", horizon, 1, MOST_FRAMES),
            self._steps(steps),
        )

    def generate(
        self,
        key: PRNGKeyArray,
        history: Complex[Array, "*batch frames antennas subcarriers"],
        draws: int = 1,
        horizon: int | None = None,
        steps: int | None = None,
    ) -> Complex[Array, "*batch draws horizon antennas subcarriers"]:
        """The pure form of `predict`, which checks no values. Pass the model through `jit` too."""
        self._require_shape("history", history.shape)
        rows = jnp.asarray(history).reshape(-1, *history.shape[-3:])[:, -self.config.history :]
        keys = jax.random.split(key, (len(rows), whole("draws", draws, 1)))
        settings = self.settings(None, horizon, steps)._replace(draws=draws)
        future, _ = self.family.sample(self.weights, keys, rows, settings)
        return future.reshape(*history.shape[:-3], *future.shape[1:])

    def predict(
        self,
        history: ArrayLike,
        *,
        draws: int | None = 30,
        horizon: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        first: int = 0,
        as_given: bool = False,
        on_progress: Progress = lambda done: None,
    ) -> Complex[np.ndarray, "n *draws horizon antennas subcarriers"]:
        """What follows `history` [N, frames, antennas, subcarriers]: [N, draws, horizon, ...].

        `draws=None` gives the point forecast, without that axis. A draw depends on the seed, its
        own number and the number of its sequence, which counts from `first`. `as_given` skips the
        check that time runs along the frames.
        """
        recent = self.usable("history", history, first)
        if not as_given:
            remedy = "Give [N, frames, antennas, subcarriers]. If it is so, pass as_given=True."
            require_time_along_frames("history", recent, remedy)
        future, too_fast = self.predict_and_flag(
            recent, draws, horizon, steps, seed, first, on_progress
        )
        if too_fast.any():
            raise self.family.too_fast_error(f"Sequence {first + too_fast.argmax()} of the history")
        return writable(future[:, 0] if draws is None else future)

    def stream(
        self,
        *,
        draws: int | None = None,
        horizon: int | None = None,
        steps: int | None = None,
        seed: int = 0,
    ) -> Stream:
        predict = partial(self.predict, draws=draws, horizon=horizon, steps=steps, seed=seed)
        return Stream(self.config.history, self.grid, predict)

    def usable(self, what: str, history: ArrayLike, first: int = 0) -> History:
        """The frames of `history` that a forecast is made from, once they are checked."""
        history = as_sequences(what, history)
        self._require_shape(what, history.shape)
        recent = history[:, -self.config.history :]
        if not (filled := recent.any(axis=(2, 3))).all():
            row, frame = np.argwhere(~filled)[0] + (first, history.shape[1] - self.config.history)
            raise UserError(
                f"{what}: frame {frame} of sequence {row} is all zeros (counting from 0). "
                f"The last {self.config.history} frames must all be measured."
            )
        return recent

    def predict_and_flag(
        self,
        history: History,
        draws: int | None,
        horizon: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        first: int = 0,
        on_progress: Progress = lambda done: None,
    ) -> tuple[Complex[np.ndarray, "n draws horizon antennas subcarriers"], Bool[np.ndarray, " n"]]:
        """For a `usable` history: the draws, and which sequences were too fast to follow."""
        settings = self.settings(draws, horizon, steps)
        largest = full_batch(self.family.activations(settings.draws or 1))
        return self._in_batches(history, settings, largest, seed, first, on_progress)

    def portable(
        self, draws: int | None = None, horizon: int | None = None, steps: int | None = None
    ) -> RowFunction:
        """`predict` on one history. One that is too fast gives NaNs, as it cannot raise."""
        settings = self.settings(draws, horizon, steps)

        def one(seed: Array, row: Array, history: Array) -> Array:
            future, too_fast = self._one_row(settings, seed, row, history)
            return jnp.where(too_fast, np.nan, future[0] if draws is None else future)

        return RowFunction(
            one, jax.ShapeDtypeStruct((self.config.history, *self.grid), np.complex64)
        )

    def _require_shape(self, what: str, shape: tuple[int, ...]) -> None:
        frames, antennas, subcarriers = shape[-3:]
        if (antennas, subcarriers) != self.grid:
            raise UserError(
                f"{what} has {antennas} antennas × {subcarriers} subcarriers, and the model serves "
                f"{self.grid[0]} × {self.grid[1]}. Train one: jchgen train --init pretrained "
                f"--synthetic.antennas {antennas} --synthetic.subcarriers {subcarriers}"
            )
        if frames < self.config.history:
            raise UserError(
                f"{what} has {frames} frames, and the model needs {self.config.history}. "
                f"Train one: jchgen train --config forecast_fast --history {max(frames, 4)}"
            )
