"""A fast predictor for one link: one evaluation gives the whole horizon, and draws around it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from jaxtyping import Array, Bool, Complex, PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.devices import compute_dtype
from jchgen.base.errors import UserError
from jchgen.forecast.calibration import spread_calibration
from jchgen.forecast.cells import TRAINING_GRIDS, Grid
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.family import DrawKeys, Draws, ForecastFamily, Trial
from jchgen.forecast.noise import Frames
from jchgen.methods.interface import Loss
from jchgen.nets.doppler_net import DopplerModule, DopplerNet
from jchgen.nets.layers import prepared
from jchgen.nets.wiener_layer import Posterior, power_of
from jchgen.radio.panels import Panel
from jchgen.training.step import Variables

Cells = Complex[Array, "batch beams taps frames"]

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
        white = jax.random.normal(key, posterior.noise_shape)
        cells = jnp.moveaxis(self._grids(1)[0].to_cells(mean - future), 1, -1)
        loss, error = posterior.loss(cells, posterior.deviation(white))
        return loss, ({"error": error}, {})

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
            white = jax.vmap(lambda key: jax.random.normal(key, posterior.noise_shape[1:]))(keys)
            cells = jnp.moveaxis(spread * posterior.deviation(white), -1, 1)
            return self._grids(1)[0].to_frames(cells)[:, :horizon]

        return mean + jax.vmap(draw, in_axes=1, out_axes=1)(keys)

    def activations(self, draws: int) -> int:
        cells = math.prod(self.grid)
        return cells * self.config.network.bins * (16 * self.config.grids + 2 * draws)

    def calibration(self, trial: Trial | None) -> Callable[[Variables], Variables] | None:
        return spread_calibration(trial)

    def require_horizon(self, horizon: int) -> None:
        if horizon > self.config.horizon:
            raise UserError(
                f"The horizon is {horizon}, and the model forecasts {self.config.horizon} frames. "
                f"Train one: jchgen train --config forecast_wiener --horizon {horizon}"
            )

    def too_fast(self, history: Frames) -> Bool[Array, " batch"]:
        frames, cells = history.shape[1], history[0, 0].size
        window = np.hanning(frames + 2)[1:-1, None, None].astype(np.float32)
        spectrum = power_of(jnp.fft.fft(history * window, axis=1)).mean(axis=(2, 3))
        # The window widens a tone by two bins.
        edge = self.config.network.max_doppler + 2 / frames
        outside = spectrum[:, abs(np.fft.fftfreq(frames)) >= edge]
        if not outside.shape[1]:
            return super().too_fast(history)
        noise_ceiling = jnp.median(outside, axis=1) * (1 + 8 / cells**0.5 + 60 / cells)
        return outside.max(axis=1) - noise_ceiling > STRAY_SHARE * spectrum.max(axis=1)

    def too_fast_error(self, what: str) -> UserError:
        return UserError(
            f"{what} has Doppler shifts beyond this model's band, or a new phase in each frame. "
            "Use `pretrained`, which takes both, or train with a larger --network.max-doppler."
        )

    def _example(self) -> Cells:
        return jnp.ones((1, *self.grid, self.config.history), jnp.complex64)

    def _evaluate(
        self, variables: Variables, history: Frames, grids: int
    ) -> tuple[Frames, Posterior]:
        """The mean over shifted grids, each of which cuts the paths apart differently.

        The posterior is that of the unshifted one.
        """
        lattice = self._grids(grids)
        cells = jnp.concatenate([jnp.moveaxis(grid.to_cells(history), 1, -1) for grid in lattice])
        posterior: Any = self.module.apply({"params": variables["params"]}, cells)
        means = jnp.split(jnp.moveaxis(posterior.mean, -1, 1), grids)
        mean = jnp.stack(list(map(Grid.to_frames, lattice, means))).mean(axis=0)
        return mean, posterior.first(len(history))

    def _grids(self, count: int) -> list[Grid]:
        return Grid.lattice(Panel(1, self.grid[0]), count)
