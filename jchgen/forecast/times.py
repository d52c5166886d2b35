"""Timestamps as a predictor takes them: in frames, counted from the history's last."""

import numpy as np
from jaxtyping import Float

# A step longer than this share of all is a pause, and says nothing of the usual rate.
USUAL_SHARE = 0.8


def in_frames(
    times_s: Float[np.ndarray, "n frames"], history: int, horizon: int, period_s: float | None
) -> Float[np.ndarray, "n history+horizon"]:
    """Without times of its own, the future follows at `period_s`, or else at the usual step.

    A frame is the history's usual step, unless `period_s` is near it.
    """
    elapsed = times_s - times_s[:, history - 1, None]
    steps = np.diff(elapsed[:, :history])
    unit = np.minimum(steps, np.quantile(steps, USUAL_SHARE, axis=1, keepdims=True))
    unit = unit.mean(axis=1, keepdims=True)
    unit = np.where(unit > 0, unit, period_s or 1.0)
    if period_s:
        unit = np.where(abs(np.log2(unit / period_s)) < 1, period_s, unit)
    if elapsed.shape[1] == history:
        due = np.broadcast_to(period_s or unit, unit.shape) * np.arange(1, horizon + 1)
        elapsed = np.concatenate([elapsed, due], axis=1)
    return (elapsed / unit).astype(np.float32)


def even(sequences: int, history: int, horizon: int) -> Float[np.ndarray, "n history+horizon"]:
    times = np.arange(1 - history, horizon + 1, dtype=np.float32)
    return np.broadcast_to(times, (sequences, len(times)))
