"""The fast predictor: one evaluation gives the whole horizon, and any number of draws around it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from jaxtyping import Array, Bool, Complex, PRNGKeyArray
from scipy.special import ndtri
from tyro.conf import Suppress

from jchgen.base.console import note
from jchgen.base.devices import compute_dtype
from jchgen.base.errors import UserError
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.family import DrawKeys, Draws, ForecastFamily, Trial
from jchgen.forecast.noise import Frames
from jchgen.methods.interface import Loss
from jchgen.nets.doppler_net import DopplerModule, DopplerNet, Posterior
from jchgen.nets.layers import prepared
from jchgen.training.step import Variables

Cells = Complex[Array, "batch beams taps frames"]
Offset = tuple[float, float]

ON_GRID = (0.0, 0.0)
# Two teach the network that its forecast will be averaged with others.
TRAINING_GRIDS = 2
# A history is too fast if this share of its spectrum's peak stands above the noise, off the band.
STRAY_SHARE = 0.01


@dataclass(frozen=True, kw_only=True)
class WienerConfig(ForecastConfig):
    kind: Suppress[Literal["wiener"]] = "wiener"
    network: DopplerNet = field(default_factory=DopplerNet)
    grids: Annotated[int, Ge(1), Le(16)] = 3
    """Shifted grids of beams and taps whose forecasts are averaged. Time grows in proportion."""


class WienerFamily(ForecastFamily):
    config: WienerConfig

    @property
    def module(self) -> DopplerModule:
        config = self.config
        return DopplerModule(config.network, config.horizon, compute_dtype(config.precision))

    def initialise(self, key: PRNGKeyArray) -> Variables:
        variables = self.module.init(key, self._example())
        return {**variables, "calibration": {"spread": jnp.ones(self.config.horizon)}}

    def loss(
        self, variables: Variables, key: PRNGKeyArray, history: Frames, future: Frames
    ) -> Loss:
        mean, posterior = self._evaluate(variables, history, min(self.config.grids, TRAINING_GRIDS))
        error = _power(_to_cells(mean - future, ON_GRID))
        per_frame = error.mean(axis=(1, 2), keepdims=True) + 1e-8
        normal = jax.random.normal(key, (len(history), *posterior.noise_shape))
        drawn, missed, unit = jax.lax.stop_gradient(
            (_power(posterior.deviation(normal)), error, per_frame)
        )
        # Least where spread² × the draws' variance is the error's.
        mismatch = jnp.mean((missed / posterior.spread + drawn * posterior.spread) / unit)
        # The root, so that hopeless sequences do not drown the predictable ones.
        return jnp.sqrt(per_frame).mean() + 0.05 * mismatch, ({"error": error.mean()}, {})

    def prepare(self, variables: Variables) -> Variables:
        if self.module.dtype == jnp.float32:  # there is nothing to convert, and tracing is slow
            return variables
        return prepared(self.module, variables, self._example())

    def forecast(
        self,
        variables: Variables,
        keys: DrawKeys | None,
        history: Frames,
        horizon: int,
        steps: None,
    ) -> Draws:
        mean, posterior = self._evaluate(variables, history, self.config.grids)
        mean = mean[:, None, :horizon]
        if keys is None:
            return mean
        spread = posterior.spread * variables["calibration"]["spread"]

        def draw(keys: Array) -> Frames:
            normal = jax.vmap(lambda key: jax.random.normal(key, posterior.noise_shape))(keys)
            return _to_frames(spread * posterior.deviation(normal), ON_GRID)[:, :horizon]

        return mean + jax.vmap(draw, in_axes=1, out_axes=1)(keys)

    def activations(self, draws: int) -> int:
        cells = math.prod(self.grid)
        return cells * self.config.network.bins * (16 * self.config.grids + 2 * draws)

    def calibration(self, trial: Trial | None) -> Callable[[Variables], Variables] | None:
        if trial is None:
            note("Without validation data the spread is not calibrated. Raise --holdout for that.")
        return trial and partial(_calibrated, trial)

    def require_horizon(self, horizon: int) -> None:
        if horizon > self.config.horizon:
            raise UserError(
                f"The horizon is {horizon}, and the model forecasts {self.config.horizon} frames. "
                f"Train one: jchgen train --config forecast_fast --horizon {horizon}"
            )

    def too_fast(self, history: Frames) -> Bool[Array, " batch"]:
        frames, cells = history.shape[1], history[0, 0].size
        window = np.hanning(frames + 2)[1:-1, None, None].astype(np.float32)
        spectrum = _power(jnp.fft.fft(history * window, axis=1)).mean(axis=(2, 3))
        # The window widens a tone by two bins.
        edge = self.config.network.max_doppler + 2 / frames
        outside = spectrum[:, abs(np.fft.fftfreq(frames)) >= edge]
        if not outside.shape[1]:
            return super().too_fast(history)
        noise_ceiling = jnp.median(outside, axis=1) * (1 + 8 / cells**0.5 + 60 / cells)
        return outside.max(axis=1) - noise_ceiling > STRAY_SHARE * spectrum.max(axis=1)

    def too_fast_error(self, what: str) -> UserError:
        return UserError(
            f"{what} has Doppler shifts beyond the model's band. Use frames that are closer in "
            "time, or train with a larger --network.max-doppler and more --network.bins."
        )

    def _example(self) -> Cells:
        return jnp.ones((1, *self.grid, self.config.history), jnp.complex64)

    def _evaluate(
        self, variables: Variables, history: Frames, grids: int
    ) -> tuple[Frames, Posterior]:
        """The mean over shifted grids, each of which cuts the paths apart differently.

        The posterior is that of the unshifted one.
        """
        stride = max(round(0.382 * grids), 1)  # a lattice that is even along both axes
        offsets = [(n / grids, n * stride / grids % 1) for n in range(grids)]
        cells = jnp.concatenate([_to_cells(history, offset) for offset in offsets])
        posterior: Any = self.module.apply({"params": variables["params"]}, cells)
        means = map(_to_frames, jnp.split(posterior.mean, grids), offsets)
        unshifted = jax.tree.map(lambda part: part[: len(history)], posterior)
        return jnp.stack(list(means)).mean(axis=0), unshifted


def _calibrated(trial: Trial, variables: Variables) -> Variables:
    """Scale each frame's spread so that 90% intervals hold 90% of the validation data."""
    future, draws = trial(variables)
    # A frame's coefficients share one variance, as every cell adds to each of them alike.
    deviation = np.sqrt(draws.var(axis=1, ddof=1).mean(axis=(2, 3), keepdims=True) / 2)
    missed = (future - draws.mean(axis=1)) / deviation
    wanted = np.quantile(abs(np.stack([missed.real, missed.imag])), 0.9, axis=(0, 1, 3, 4))
    # The mean of n draws strays from the model's by 1/n of the variance.
    factor = np.sqrt(np.maximum((wanted / ndtri(0.95)) ** 2 - 1 / draws.shape[1], 0.01))
    spread = variables["calibration"]["spread"] * factor.astype(np.float32)
    return variables | {"calibration": {"spread": spread}}


def _power(values: Array) -> Array:
    return values.real**2 + values.imag**2


def _phases(shape: tuple[int, ...], offset: Offset) -> Complex[np.ndarray, "2 beams taps"]:
    """Before and after an FFT, these shift its bins and put its origin in the middle."""
    before, after = 0.0, 0.0
    for index, size, shift in zip(np.indices(shape), shape, offset, strict=True):
        before += shift * index / size
        after -= (index + shift) * (size - 1) / (2 * size)
    return np.exp(-2j * np.pi * np.array([before, after])).astype(np.complex64)


def _to_cells(frames: Frames, offset: Offset) -> Cells:
    """Unitary. With the origin in the middle, a path leaks into other cells by real factors."""
    before, after = _phases(frames.shape[2:], offset)
    return jnp.moveaxis(jnp.fft.fft2(frames * before, norm="ortho") * after, 1, -1)


def _to_frames(cells: Cells, offset: Offset) -> Frames:
    before, after = _phases(cells.shape[1:3], offset)
    return jnp.fft.ifft2(jnp.moveaxis(cells, -1, 1) * after.conj(), norm="ortho") * before.conj()
