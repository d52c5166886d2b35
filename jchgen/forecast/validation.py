"""Scores during training, and the calibration of the spread after it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.evaluation import metrics
from jchgen.forecast.model import ForecastModel, History, root_mean_square
from jchgen.forecast.noise import with_noise
from jchgen.training.step import Variables

VALUES = 2**21
MOST_SCORED_ROWS = 64
DRAWS = 19  # the fewest whose range is a 90% interval


def validation_rows(config: ForecastConfig, grid: tuple[int, int]) -> int:
    return int(np.clip(VALUES // ((config.history + config.horizon) * math.prod(grid)), 8, 1024))


class Validator:
    """On sequences with noise over training's range of SNR."""

    def __init__(self, config: ForecastConfig, sequences: History, total_steps: int) -> None:
        self._scored = min(config.affordable_rows(total_steps, DRAWS), MOST_SCORED_ROWS)
        unit = 1 / np.asarray(root_mean_square(jnp.asarray(sequences[:, : config.history])))
        past, self._future = np.split(sequences * unit, [config.history], axis=1)
        self._history = np.asarray(with_noise(jax.random.key(0), past, config.snr_db))
        self._config, self._grid = config, (sequences.shape[2], sequences.shape[3])
        self._model: ForecastModel | None = None

    def score(self, variables: Variables) -> dict[str, float]:
        future, draws = self._future[: self._scored], self._draws(variables, self._scored)
        scores = metrics.summarise(metrics.per_frame(future, draws, np.ones(len(future))))
        return {name: scores[name] for name in ("nmse_db", "coverage90", "crps")}

    def calibrate(self, variables: Variables) -> Variables:
        """Scale each frame's spread so that 90% intervals hold 90% of the validation data."""
        draws = self._draws(variables, len(self._future))
        # A frame's coefficients share one variance, as every cell adds to each of them alike.
        deviation = np.sqrt(draws.var(axis=1, ddof=1).mean(axis=(2, 3), keepdims=True) / 2)
        missed = (self._future - draws.mean(axis=1)) / deviation
        wanted = np.quantile(abs(np.stack([missed.real, missed.imag])), 0.9, axis=(0, 1, 3, 4))
        # The draws' mean strays from the model's by 1/DRAWS of the variance.
        factor = np.sqrt(np.maximum((wanted / ndtri(0.95)) ** 2 - 1 / DRAWS, 0.01))
        spread = variables["calibration"]["spread"] * factor.astype(np.float32)
        return variables | {"calibration": {"spread": spread}}

    def _draws(self, variables: Variables, rows: int) -> np.ndarray:
        if self._model is None:
            self._model = ForecastModel(self._config, self._grid, variables)
        else:
            self._model = self._model.with_variables(variables)
        return self._model.predict_and_flag(self._history[:rows], DRAWS)[0]
