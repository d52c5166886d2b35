"""A trained predictor: on NumPy arrays, as a pure function, and as a stream."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, PRNGKeyArray
from numpy.typing import ArrayLike
from pydantic import Discriminator, TypeAdapter

from jchgen.base import devices
from jchgen.base.errors import UserError, reading
from jchgen.base.hashing import fingerprint
from jchgen.data.dataset import as_sequences
from jchgen.forecast.autoregressive import RolloutConfig
from jchgen.forecast.config import DrawKeys, Draws, ForecastConfig, Frames
from jchgen.forecast.stream import Stream
from jchgen.forecast.wiener import DirectConfig
from jchgen.inference.batching import draw_key, full_batch, in_batches, whole, window, writable
from jchgen.inference.portable import RowFunction
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.run_files import CONFIG_FILE
from jchgen.training.run_folder import read_header
from jchgen.training.step import Variables

AnyConfig = Annotated[DirectConfig | RolloutConfig, Discriminator("kind")]
MOST_DRAWS = 1000
MOST_FRAMES = 1000

History = Complex[np.ndarray, "n frames antennas subcarriers"]
Settings = tuple[int | None, int, int | None]
"""Draws, horizon and steps."""


def initial_variables(
    config: ForecastConfig, grid: tuple[int, int], key: PRNGKeyArray
) -> Variables:
    return config.initialise(key, jnp.ones((1, config.history, *grid), jnp.complex64))


def root_mean_square(history: Frames) -> Array:
    """By way of the peak, as float32 cannot hold the square of a very weak channel."""
    axes = (1, 2, 3)
    peak = jnp.maximum(abs(history.real), abs(history.imag)).max(axes, keepdims=True)
    return peak * jnp.sqrt(
        ((history.real / peak) ** 2 + (history.imag / peak) ** 2).mean(axes, keepdims=True)
    )


class ForecastModel:
    def __init__(self, config: ForecastConfig, grid: tuple[int, int], variables: Variables) -> None:
        self.config, self.grid = config, grid
        self.takes_steps = isinstance(config, RolloutConfig) and not config.point
        self._set_weights(variables)
        self.predictor = devices.compiled(self._numbered_batch, static_argnums=3)
        """What `predict` calls, with `arguments`."""

    @classmethod
    def load(cls, run: Path) -> "ForecastModel":
        header = read_header(run, ForecastConfig.task)
        with reading(run / CONFIG_FILE, "a forecast run's config"):
            config: ForecastConfig = TypeAdapter(AnyConfig).validate_python(header.config)
            antennas, subcarriers = header.data["grid"]
        grid = antennas, subcarriers
        shapes = jax.eval_shape(partial(initial_variables, config, grid), jax.random.key(0))
        return cls(config, grid, Checkpoints(run).load_weights(shapes))

    def with_variables(self, variables: Variables) -> "ForecastModel":
        """The same model at other weights, which shares this one's compiled code."""
        other = copy.copy(self)
        other._set_weights(variables)
        return other

    def _set_weights(self, variables: Variables) -> None:
        self.variables = variables
        # Tied to no device, so that `generate` runs wherever its arguments are.
        self._weights = jax.device_put(self.config.prepare(variables, self.grid))
        self._weights_everywhere = devices.on_local_devices(self._weights)

    def fingerprint(self) -> str:
        return fingerprint(jax.tree.leaves(self.variables))

    def generate(
        self,
        key: PRNGKeyArray,
        history: Complex[Array, "*batch frames antennas subcarriers"],
        draws: int = 1,
        horizon: int | None = None,
        steps: int | None = None,
    ) -> Complex[Array, "*batch draws horizon antennas subcarriers"]:
        """The pure form of `predict`, for `jit` and `vmap`. It checks shapes, but not values."""
        self._require_shape("history", history.shape)
        rows = jnp.asarray(history).reshape(-1, *history.shape[-3:])[:, -self.config.history :]
        keys = jax.random.split(key, (len(rows), draws))
        future, _ = self._forecast(self._weights, keys, rows, self._horizon(horizon), steps)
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
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> Complex[np.ndarray, "n *draws horizon antennas subcarriers"]:
        """What follows `history` [N, frames, antennas, subcarriers]: [N, draws, horizon, ...].

        `draws=None` gives the point forecast, without that axis. A draw depends on the seed, its
        own number and the number of its sequence, which counts from `first`.
        """
        future, too_fast = self.predict_and_flag(
            self.usable("history", history, first), draws, horizon, steps, seed, first, on_progress
        )
        if too_fast.any():
            raise self.config.too_fast_error(f"Sequence {first + too_fast.argmax()} of the history")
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
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> tuple[Complex[np.ndarray, "n draws horizon antennas subcarriers"], Bool[np.ndarray, " n"]]:
        """For a `usable` history: the draws, and which sequences were too fast to follow."""
        first = whole("first", first, 0)

        def batch(start: int, size: int) -> tuple[Draws, Array]:
            rows = window(history, start, size)
            return self.predictor(*self.arguments(rows, draws, horizon, steps, seed, first + start))

        each = self._settings(draws, horizon, steps)[0] or 1
        largest = full_batch(self.config.activations(self.grid[0] * self.grid[1], each))
        return in_batches(batch, len(history), largest, on_progress)

    def arguments(
        self,
        history: History,
        draws: int | None,
        horizon: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        row: int = 0,
    ) -> tuple[Any, ...]:
        """For `predictor`. `row` is the number of the first sequence."""
        numbers = np.array([whole("seed", seed, 0), row % 2**32], np.uint32)
        return self._weights_everywhere, numbers, history, self._settings(draws, horizon, steps)

    def portable(
        self, draws: int | None = None, horizon: int | None = None, steps: int | None = None
    ) -> RowFunction:
        """`predict` on one history. One that is too fast gives NaNs, as it cannot raise."""
        settings = self._settings(draws, horizon, steps)

        def one(seed: Array, row: Array, history: Array) -> Array:
            rows = row[None], history[None]
            future, too_fast = self._batch((self._weights, seed), rows, settings)
            return jnp.where(too_fast[0], np.nan, future[0, 0] if draws is None else future[0])

        return RowFunction(
            one, jax.ShapeDtypeStruct((self.config.history, *self.grid), np.complex64)
        )

    def _settings(self, draws: int | None, horizon: int | None, steps: int | None) -> Settings:
        return (
            None if draws is None else whole("draws", draws, 1, MOST_DRAWS),
            self._horizon(horizon),
            None if steps is None else whole("steps", steps, 1),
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

    def _horizon(self, horizon: int | None) -> int:
        if horizon is None:
            return self.config.horizon
        if isinstance(self.config, DirectConfig) and horizon > self.config.horizon:
            raise UserError(
                f"The horizon is {horizon}, and the model forecasts {self.config.horizon} frames. "
                f"Train one: jchgen train --config forecast_fast --horizon {horizon}"
            )
        return whole("horizon", horizon, 1, MOST_FRAMES)

    def _numbered_batch(
        self, weights: Variables, numbers: Array, history: Frames, settings: Settings
    ) -> tuple[Draws, Bool[Array, " batch"]]:
        seed, rows = numbers[0], numbers[1] + jnp.arange(len(history), dtype=np.uint32)
        batch = partial(self._batch, settings=settings)
        return devices.over_local_devices(batch, (weights, seed), (rows, history))

    def _batch(
        self, shared: tuple[Variables, Array], rows: tuple[Array, Frames], settings: Settings
    ) -> tuple[Draws, Bool[Array, " batch"]]:
        (variables, seed), (numbers, history), (draws, horizon, steps) = shared, rows, settings
        each_draw = jax.vmap(jax.vmap(draw_key, (None, None, 0)), (None, 0, None))
        keys = None if draws is None else each_draw(seed, numbers, jnp.arange(draws))
        return self._forecast(variables, keys, history, horizon, steps)

    def _forecast(
        self,
        variables: Variables,
        keys: DrawKeys | None,
        history: Frames,
        horizon: int,
        steps: int | None,
    ) -> tuple[Draws, Bool[Array, " batch"]]:
        scale = root_mean_square(history)
        history *= 1 / scale
        future = self.config.forecast(variables, keys, history, horizon, steps)
        return future * scale[:, None], self.config.too_fast(history)
