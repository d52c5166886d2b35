"""Each history is repaired, placed in its own Doppler band, and forecast in one evaluation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from jaxtyping import Array, Float, Key, PRNGKeyArray
from tyro.conf import Suppress

from jchgen.base.devices import compute_dtype, on_cpu
from jchgen.base.errors import UserError
from jchgen.data.dataset import Timing
from jchgen.data.windows import FEWEST_MEASURED_FRAMES
from jchgen.forecast import times
from jchgen.forecast.any_link import locking
from jchgen.forecast.any_link.filtering import Forecast, History, Network
from jchgen.forecast.any_link.receiver import repair
from jchgen.forecast.any_link.spectrum import rank_of
from jchgen.forecast.calibration import spread_calibration
from jchgen.forecast.cells import TRAINING_GRIDS
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.family import (
    DrawKeys,
    Draws,
    Flagged,
    ForecastFamily,
    Histories,
    Settings,
    Trial,
)
from jchgen.forecast.noise import Frames
from jchgen.methods.interface import Loss
from jchgen.nets.any_link_net import BINS, AnyLinkModule, AnyLinkNet
from jchgen.nets.layers import prepared
from jchgen.radio.panels import Panel
from jchgen.training.step import Variables

MOST_HISTORY, MOST_HORIZON, MOST_CELLS = 128, 32, 256 * 1024
# Draws are made together up to this many cells, so that their memory does not grow with them.
CELLS_AT_ONCE = 2**16
OTHER_AXES = "If its axes are in another order, name them with --axes."


@dataclass(frozen=True, kw_only=True)
class AnyLinkConfig(ForecastConfig):
    kind: Suppress[Literal["any_link"]] = "any_link"
    history: Annotated[int, Ge(4), Le(MOST_HISTORY)] = 30
    """Frames of history in training, and in a stream. The model then takes 4 to 128."""
    horizon: Annotated[int, Ge(1), Le(MOST_HORIZON)] = 10
    """Frames to forecast in training, and unless a call asks for another number."""
    network: AnyLinkNet = field(default_factory=AnyLinkNet)
    grids: Annotated[int, Ge(1), Le(16)] = 2
    """Shifted grids of beams and taps whose forecasts are averaged. Time grows in proportion."""


class AnyLinkFamily(ForecastFamily):
    config: AnyLinkConfig
    takes_gaps = branching = True

    def network(self, variables: Variables) -> Network:
        return partial(self._module.apply, {"params": variables["params"]})  # type: ignore[return-value]

    def initialise(self, key: PRNGKeyArray) -> Variables:
        variables = self._module.init(key, *AnyLinkModule.example())
        return {**variables, "calibration": {"spread": jnp.ones(())}}

    def prepare(self, variables: Variables) -> Variables:
        if self._module.dtype == jnp.float32:  # there is nothing to convert, and tracing is slow
            return variables
        *example, layout = AnyLinkModule.example()
        return prepared(self._module, variables, *example, layout=layout)

    def loss(
        self, variables: Variables, key: PRNGKeyArray, history: Frames, future: Frames
    ) -> Loss:
        past, ahead = np.split(
            times.even(1, history.shape[1], future.shape[1])[0], [len(history[0])]
        )

        def one(key: PRNGKeyArray, csi: Array, future: Array) -> tuple[Array, Array]:
            clean = History.of(csi, jnp.asarray(past), jnp.ones(len(csi)))
            forecast = self._trial(variables, clean, ahead, Panel(1, csi.shape[1]))
            return forecast.loss(key, forecast.mean - future)

        return _mean_loss(one, key, history, future)

    def recorded_loss(
        self,
        variables: Variables,
        key: PRNGKeyArray,
        given: Histories,
        future: Frames,
        link: Timing,
    ) -> Loss:
        """A raw receiver's future counts up to each frame's phase and timing."""
        panel, tones = _geometry(link, given.csi.shape[2:])

        def one(key: PRNGKeyArray, given: Histories, future: Array) -> tuple[Array, Array]:
            past, ahead = jnp.split(given.times, [len(given.csi)])
            history, receiver, _ = repair(given.csi, past, tones, panel)
            forecast = self._trial(variables, history, ahead, panel)
            measured = (future != 0) & (receiver.reference != 0)[None]
            truth = jnp.where(measured, future / receiver.reference[None], 0)
            turned = locking.aligned(truth, jax.lax.stop_gradient(forecast.mean), tones)
            truth = jnp.where(receiver.raw | bool(link.recorded), turned, truth)
            return forecast.loss(key, (forecast.mean - truth) * measured)

        return _mean_loss(one, key, given, future)

    def forecast(
        self, weights: Any, keys: DrawKeys | None, history: Frames, horizon: int, steps: None
    ) -> Draws:
        given = Histories(history, jnp.asarray(times.even(len(history), history.shape[1], horizon)))
        return self.flagged_forecast(weights, keys, given, Settings(None, horizon, steps))[0]

    def flagged_forecast(
        self, weights: Any, keys: DrawKeys | None, given: Histories, settings: Settings
    ) -> Flagged:
        panel, tones = _geometry(settings.link, given.csi.shape[2:])

        def one(keys: Key[Array, " draws"] | None, given: Histories) -> tuple[Array, Array]:
            past, ahead = jnp.split(given.times, [len(given.csi)])
            history, receiver, found = repair(given.csi, past, tones, panel)
            forecast = Forecast.of(self.network(weights), history, ahead, panel, self.config.grids)
            if keys is None:
                return receiver.report(forecast.mean[None]), jnp.stack(found)

            def draws(keys: Key[Array, " draws"]) -> Array:
                channel_keys, receiver_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
                departures = weights["calibration"]["spread"] * forecast.departures(channel_keys)
                return receiver.report(
                    receiver.measure(receiver_keys, forecast.mean[None] + departures)
                )

            return _in_groups(draws, keys, CELLS_AT_ONCE // given.csi[0].size), jnp.stack(found)

        return _each_row(one, keys, given)

    def activations(self, draws: int) -> int:
        rank = rank_of(self.config.history)
        return math.prod(self.grid) * (4 * rank**2 * self.config.grids + 2 * BINS * draws)

    def calibration(self, trial: Trial | None) -> Callable[[Variables], Variables] | None:
        return spread_calibration(trial)

    def frames_read(self, what: str, frames: int, grid: tuple[int, ...]) -> int:
        if frames < FEWEST_MEASURED_FRAMES:
            raise UserError(
                f"{what} has {frames} frame(s) of {grid[0]} antennas × {grid[1]} subcarriers, and "
                f"a forecast needs {FEWEST_MEASURED_FRAMES}. {OTHER_AXES}"
            )
        if math.prod(grid) > MOST_CELLS:
            raise UserError(
                f"{what} has {grid[0]:,} antennas × {grid[1]:,} subcarriers, and their product may "
                f"be at most {MOST_CELLS:,}. Forecast the band in parts. {OTHER_AXES}"
            )
        return min(frames, MOST_HISTORY)

    def require_horizon(self, horizon: int) -> None:
        if horizon > MOST_HORIZON:
            raise UserError(
                f"The horizon is {horizon}, and may be at most {MOST_HORIZON}. To see further "
                "ahead, give every second frame."
            )

    @property
    def _module(self) -> AnyLinkModule:
        return AnyLinkModule(self.config.network, compute_dtype(self.config.precision))

    def _trial(self, variables: Variables, history: History, ahead: Any, panel: Panel) -> Forecast:
        grids = min(self.config.grids, TRAINING_GRIDS)
        return Forecast.of(self.network(variables), history, ahead, panel, grids)


def _each_row(one: Callable[..., Any], *rows: Any) -> Any:
    """A CPU gains nothing from a batch, and is slowed by the layouts that `vmap` leads to."""
    if not on_cpu():
        return jax.vmap(one)(*rows)
    if rows[-1].csi.shape[0] == 1:
        return jax.tree.map(lambda x: x[None], one(*jax.tree.map(lambda x: x[0], rows)))
    return jax.lax.map(lambda row: one(*row), rows)


def _in_groups(draws: Callable[[Array], Array], keys: Array, most: int) -> Array:
    if len(keys) <= most:
        return draws(keys)
    groups = -(-len(keys) // max(most, 1))
    padded = keys[np.arange(-(-len(keys) // groups) * groups) % len(keys)]
    return jnp.concatenate(jax.lax.map(draws, padded.reshape(groups, -1)))[: len(keys)]


def _mean_loss(one: Callable[..., tuple[Array, Array]], key: PRNGKeyArray, *rows: Any) -> Loss:
    loss, error = jax.vmap(one)(jax.random.split(key, len(rows[-1])), *rows)
    return loss.mean(), ({"error": error.mean()}, {})


def _geometry(link: Timing, grid: tuple[int, ...]) -> tuple[Panel, Float[np.ndarray, " tones"]]:
    """Where the link does not say, a line of antennas and even subcarriers."""
    antennas, count = grid
    known = link.panel and link.panel.polarisations <= 2
    offsets = np.array(link.subcarriers_hz or range(count), float)
    bandwidth = np.ptp(offsets) * count / (count - 1) if count > 1 else 1
    tones = (offsets - (offsets[0] + offsets[-1]) / 2) / bandwidth
    return link.panel if link.panel and known else Panel(1, antennas), tones.astype(np.float32)
