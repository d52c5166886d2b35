"""A trained predictor: on NumPy arrays, as a pure function, and as a stream."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.data.dataset import Timing, as_sequences, as_times
from jchgen.data.time_axis import require_time_along_frames
from jchgen.data.windows import FEWEST_MEASURED_FRAMES
from jchgen.forecast import times
from jchgen.forecast.family import ForecastFamily, Histories, Settings
from jchgen.forecast.findings import Findings
from jchgen.forecast.stream import Stream
from jchgen.inference.batching import full_batch, whole, writable
from jchgen.inference.model import Model, Progress
from jchgen.inference.portable import RowFunction

MOST_DRAWS = 1000
MOST_FRAMES = 1000
# For a model that takes only even times, a frame may be this far from its place.
MOST_UNEVEN = 0.05

History = Complex[np.ndarray, "n frames antennas subcarriers"]


class ForecastModel(Model[ForecastFamily]):
    """A `link`, such as a dataset's `info`, gives the panel, subcarriers and frame period."""

    task = "forecast"

    @property
    def grid(self) -> tuple[int, int]:
        """The antennas and subcarriers that it was trained on."""
        return self.family.grid

    def settings(
        self,
        draws: int | None,
        horizon: int | None = None,
        steps: int | None = None,
        link: Timing | None = None,
    ) -> Settings:
        """A call's, checked, with the run's in place of None. No `draws`: the point forecast."""
        horizon, link = self.config.horizon if horizon is None else horizon, link or Timing()
        self.family.require_horizon(horizon)
        offsets = None if link.subcarriers_hz is None else tuple(map(float, link.subcarriers_hz))
        return Settings(
            None if draws is None else whole("draws", draws, 1, MOST_DRAWS),
            whole("horizon", horizon, 1, MOST_FRAMES),
            self._steps(steps),
            Timing(panel=link.panel, subcarriers_hz=offsets),  # all that a program depends on
        )

    def generate(
        self,
        key: PRNGKeyArray,
        history: Complex[Array, "*batch frames antennas subcarriers"],
        draws: int = 1,
        horizon: int | None = None,
        steps: int | None = None,
        link: Timing | None = None,
    ) -> Complex[Array, "*batch draws horizon antennas subcarriers"]:
        """The pure form of `predict`, which checks no values. Pass the model through `jit` too."""
        settings = self.settings(None, horizon, steps, link)._replace(draws=draws)
        frames = self._frames_read("history", history.shape, settings.link)
        rows = jnp.asarray(history, jnp.complex64).reshape(-1, *history.shape[-3:])[:, -frames:]
        keys = jax.random.split(key, (len(rows), whole("draws", draws, 1)))
        given = Histories(rows, jnp.asarray(times.even(len(rows), frames, settings.horizon)))
        future, _ = self.family.sample(self.weights, keys, given, settings)
        return future.reshape(*history.shape[:-3], *future.shape[1:])

    def predict(
        self,
        history: ArrayLike,
        *,
        draws: int | None = 30,
        horizon: int | None = None,
        steps: int | None = None,
        link: Timing | None = None,
        times_s: ArrayLike | None = None,
        seed: int = 0,
        first: int = 0,
        as_given: bool = False,
        on_progress: Progress = lambda done: None,
        on_findings: Callable[[Findings], None] = lambda found: None,
    ) -> Complex[np.ndarray, "n *draws horizon antennas subcarriers"]:
        """What follows `history` [N, frames, antennas, subcarriers]: [N, draws, horizon, ...].

        `draws=None` gives the point forecast, without that axis. `times_s` are [N, frames], and may
        go on over the horizon. A draw depends on the seed, its own number and the number of its
        sequence, which counts from `first`. `as_given` skips the check that time runs along the
        frames.
        """
        history = as_sequences("history", history)
        recent = self.usable("history", history, first, link)
        if not as_given:
            remedy = "Give [N, frames, antennas, subcarriers]. If it is so, pass as_given=True."
            require_time_along_frames("history", recent, remedy)
        if times_s is not None:
            frames = history.shape[1]
            with_future = frames + self.settings(draws, horizon).horizon
            frames = with_future if np.shape(times_s)[-1:] == (with_future,) else frames
            times_s = as_times("times_s", times_s, len(history), frames)
            times_s = times_s[:, history.shape[1] - recent.shape[1] :]
        future, found = self.predict_and_flag(
            recent, draws, horizon, steps, seed, first, on_progress, link, times_s
        )
        if found.too_fast.any():
            row = first + found.too_fast.argmax()
            raise self.family.too_fast_error(f"Sequence {row} of the history")
        on_findings(found)
        return writable(future[:, 0] if draws is None else future)

    def stream(
        self,
        *,
        draws: int | None = None,
        horizon: int | None = None,
        steps: int | None = None,
        history: int | None = None,
        grid: tuple[int, int] | None = None,
        link: Timing | None = None,
        seed: int = 0,
    ) -> Stream:
        """Over the last `history` frames. It compiles for `grid`, or for the first frame's."""
        link, (antennas, subcarriers) = link or Timing(), grid or self.grid
        if not grid:
            antennas = link.panel.size if link.panel else antennas
            subcarriers = subcarriers if link.subcarriers_hz is None else len(link.subcarriers_hz)
        shape = self.config.history if history is None else history, antennas, subcarriers
        predict = partial(
            self.predict, draws=draws, horizon=horizon, steps=steps, link=link, seed=seed
        )
        frames = self._frames_read("The stream", shape, link)
        return Stream(frames, shape[1:], predict, self.family.takes_gaps)

    def usable(
        self, what: str, history: ArrayLike, first: int = 0, link: Timing | None = None
    ) -> History:
        """The frames of `history` that a forecast is made from, once they are checked."""
        history = as_sequences(what, history)
        frames = self._frames_read(what, history.shape, link or Timing())
        measured = history[:, -frames:].any(axis=(2, 3)).sum(axis=1)
        needed = FEWEST_MEASURED_FRAMES if self.family.takes_gaps else frames
        if (short := measured < needed).any():
            remedy = "" if self.family.takes_gaps else " Use `pretrained`, which takes gaps."
            raise UserError(
                f"{what}: of the last {frames} frames of sequence {first + short.argmax()} "
                f"(counting from 0), {measured[short][0]} are not all zeros, and this model needs "
                f"{needed}.{remedy}"
            )
        return history[:, -frames:]

    def predict_and_flag(
        self,
        history: History,
        draws: int | None,
        horizon: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        first: int = 0,
        on_progress: Progress = lambda done: None,
        link: Timing | None = None,
        times_s: Float[np.ndarray, "n frames"] | None = None,
    ) -> tuple[Complex[np.ndarray, "n draws horizon antennas subcarriers"], Findings]:
        """For a `usable` history and its checked times: the draws, and what was found in it."""
        settings = self.settings(draws, horizon, steps, link)
        at = even = times.even(len(history), history.shape[1], settings.horizon)
        if times_s is not None:
            period_s = link.frame_period_s if link else None
            at = times.in_frames(times_s, history.shape[1], settings.horizon, period_s)
            if not self.family.takes_gaps and abs(np.diff(at - even)).max() > MOST_UNEVEN:
                raise UserError(
                    "times_s are uneven, and this model needs even ones. Use `pretrained`."
                )
        values = self.family.activations(settings.draws or 1) * history[0, 0].size
        largest = full_batch(max(values // math.prod(self.grid), 1))
        given = Histories(history, at)  # type: ignore[arg-type]
        future, found = self._in_batches(given, settings, largest, seed, first, on_progress)
        return future, Findings(*found.T)

    def portable(
        self,
        draws: int | None = None,
        horizon: int | None = None,
        steps: int | None = None,
        history_shape: tuple[int, int, int] | None = None,
    ) -> RowFunction:
        """`predict` on one history. One that is too fast gives NaNs, as it cannot raise."""
        settings = self.settings(draws, horizon, steps)
        shape = history_shape or (self.config.history, *self.grid)
        frames = self._frames_read("--history-shape", shape, settings.link)

        def one(seed: Array, row: Array, history: Array) -> Array:
            at = jnp.asarray(times.even(1, frames, settings.horizon)[0])
            future, found = self._one_row(settings, seed, row, Histories(history[-frames:], at))
            too_fast = Findings(*found).too_fast
            return jnp.where(too_fast, np.nan, future[0] if draws is None else future)

        return RowFunction(one, jax.ShapeDtypeStruct(shape, np.complex64))

    def _frames_read(self, what: str, shape: tuple[int, ...], link: Timing) -> int:
        frames, antennas, subcarriers = shape[-3:]
        if link.panel and link.panel.size != antennas:
            raise UserError(
                f"{what} has {antennas} antennas, and the link's panel {link.panel.size}."
            )
        if link.subcarriers_hz is not None and (listed := len(link.subcarriers_hz)) != subcarriers:
            raise UserError(f"{what} has {subcarriers} subcarriers, and the link lists {listed}.")
        return self.family.frames_read(what, frames, (antennas, subcarriers))
