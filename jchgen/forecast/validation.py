"""Forecasts of the validation data, for scores during training and calibration after it."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jchgen.data.dataset import Columns, Timing
from jchgen.forecast.evaluation import metrics
from jchgen.forecast.evaluation.alignment import aligned
from jchgen.forecast.family import ForecastFamily
from jchgen.forecast.model import ForecastModel, History
from jchgen.forecast.noise import root_mean_square, with_noise
from jchgen.training.step import Variables

VALUES = 2**21
MOST_SCORED_ROWS = 64
DRAWS = 19  # the fewest whose range is a 90% interval


def validation_rows(family: ForecastFamily) -> int:
    frames = family.config.history + family.config.horizon
    return int(np.clip(VALUES // (frames * math.prod(family.grid)), 8, 1024))


class Validator:
    """On sequences with noise over training's range of SNR."""

    def __init__(
        self, family: ForecastFamily, sequences: Columns, link: Timing, total_steps: int
    ) -> None:
        self._family, config, csi = family, family.config, sequences["csi"]
        self._link, self._times_s = link, sequences.get("times_s") if family.takes_gaps else None
        self._scored = min(config.affordable_rows(total_steps, DRAWS), MOST_SCORED_ROWS)
        unit = 1 / np.asarray(root_mean_square(jnp.asarray(csi[:, : config.history])))
        past, self._future = np.split(csi * unit, [config.history], axis=1)
        self._history = np.asarray(with_noise(jax.random.key(0), past, config.snr_db))

    def score(self, variables: Variables) -> dict[str, float]:
        future, draws = self.trial(variables, self._scored)
        scores = metrics.summarise(metrics.per_frame(future, draws, np.ones(len(future))))
        return {name: scores[name] for name in ("nmse_db", "coverage90", "crps")}

    def trial(self, variables: Variables, rows: int | None = None) -> tuple[History, np.ndarray]:
        """A raw receiver's future counts up to each frame's phase and timing."""
        times_s = None if self._times_s is None else self._times_s[:rows]
        draws, found = ForecastModel.of(self._family, variables).predict_and_flag(
            self._history[:rows], DRAWS, link=self._link, times_s=times_s
        )
        future = self._future[:rows]
        if self._link.recorded or (found.unlocked | found.jitter).mean() > 0.2:
            future = aligned(future, draws.mean(axis=1), self._link.subcarriers_hz)
        return future, draws
