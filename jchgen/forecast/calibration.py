"""The last factor on a predictor's spread, from how its draws cover the validation data."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri

from jchgen.base.console import note
from jchgen.forecast.family import Trial
from jchgen.training.step import Variables


def spread_calibration(trial: Trial | None) -> Callable[[Variables], Variables] | None:
    if trial is None:
        note("Without validation data the spread is not calibrated. Raise --holdout for that.")
    return trial and partial(_calibrated, trial)


def _calibrated(trial: Trial, variables: Variables) -> Variables:
    """Scale the spread, of each frame or of all, so that 90% intervals hold 90% of the data."""
    (future, draws), spread = trial(variables), variables["calibration"]["spread"]
    measured = (future != 0) & (draws != 0).any(axis=1)
    # A frame's coefficients share one variance, as every cell adds to each of them alike.
    variance = (draws.var(axis=1, ddof=1) * measured).sum(axis=(2, 3), keepdims=True)
    variance /= np.maximum(measured.sum(axis=(2, 3), keepdims=True), 1)
    missed = (future - draws.mean(axis=1)) / np.sqrt(np.where(measured, variance / 2, np.nan))
    axes = (0, 1, 3, 4) if spread.ndim else None
    wanted = np.nanquantile(abs(np.stack([missed.real, missed.imag])), 0.9, axis=axes)
    # The mean of n draws strays from the model's by 1/n of the variance.
    factor = np.sqrt(np.maximum((wanted / ndtri(0.95)) ** 2 - 1 / draws.shape[1], 0.01))
    return variables | {"calibration": {"spread": np.asarray(spread * factor, np.float32)}}
