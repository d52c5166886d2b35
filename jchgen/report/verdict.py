"""When a difference is large enough to be called one."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95
AS_WELL = "a simple baseline does as well"
BETTER_BASELINE = "a simple baseline does better"


def clear_sign(gains: ArrayLike, least: float) -> int:
    """1 or -1 if the mean of paired `gains` passes `least` and a one-sided t-test; otherwise 0."""
    values = np.asarray(gains, float)
    if len(values) < 2:
        return 0
    margin = stdtrit(len(values) - 1, CONFIDENCE) * values.std(ddof=1) / np.sqrt(len(values))
    return int(np.sign(values.mean())) if abs(values.mean()) > max(margin, least) else 0


def against_baseline(name: str, sign: int) -> str:
    """The opening words of a verdict."""
    if sign > 0:
        return f"{name} beats every simple baseline"
    return f"For {name}, {BETTER_BASELINE if sign else AS_WELL}"
