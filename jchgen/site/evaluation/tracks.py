"""Whether channels change along a short walk as the true ones do."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy.constants import speed_of_light

from jchgen.base.bootstrap import EXACT, Averages

FEWEST_TRACKS, FEWEST_POINTS, MOST_POINTS = 5, 3, 1000
# Of a lag, and of a wavelength.
TOLERANCE = 0.02

Correlations = Complex[np.ndarray, "tracks points draws"]


class Tracks(NamedTuple):
    wavelengths: Float[np.ndarray, " points"]
    """How far each point is from its track's first."""
    true: Correlations


def find_lags(
    positions: Float[np.ndarray, "n coordinates"], carrier_hz: float | None
) -> Float[np.ndarray, " points"] | None:
    """In wavelengths, if the rows are walks that all lead away from their start by the same steps.

    One point must be about a quarter of a wavelength from it, where the Doppler error is read.
    """
    if carrier_hz is None:
        return None
    for points in range(min(len(positions) // FEWEST_TRACKS, MOST_POINTS), FEWEST_POINTS - 1, -1):
        if len(positions) % points:
            continue
        walks = positions.reshape(-1, points, positions.shape[1])
        offsets = walks - walks[:, :1]
        lags = np.linalg.norm(offsets, axis=-1) * carrier_hz / speed_of_light
        alike = np.allclose(lags, lags[0], TOLERANCE, TOLERANCE) and (np.diff(lags[0]) > 0).all()
        if alike and (abs(lags[0] - 0.25) < 0.15).any():
            return lags.mean(axis=0)
    return None


def correlations(channels: Complex[np.ndarray, "rows draws ..."], points: int) -> Correlations:
    """Of each point with its track's first. The rows are whole tracks."""
    flat = channels.reshape(len(channels) // points, points, channels.shape[1], -1)
    flat = flat.astype(np.complex128)
    flat /= np.linalg.norm(flat, axis=-1, keepdims=True)
    return np.vecdot(flat[:, :1], flat)


def mean_correlation(along: Correlations) -> Float[np.ndarray, " points"]:
    return abs(along).mean(axis=(0, 2))


def scores(tracks: Tracks, drawn: Correlations, over: Averages = EXACT) -> dict[str, Any]:
    gaps = abs(tracks.true).mean(axis=2) - abs(drawn).mean(axis=2)
    quarter = abs(tracks.wavelengths - 0.25).argmin()
    return {
        "correlation_gap": over.size(gaps, lambda means: abs(means).max(axis=-1)),
        "doppler_error": over.grand_mean(abs(tracks.true - drawn)[:, quarter]),
    }
