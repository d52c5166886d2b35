"""Tell latitude and longitude from the metres of a small site."""

import numpy as np
from jaxtyping import Complex, Float

from jchgen.base.settings import Vector
from jchgen.data.dataset import gain_db

IN_METRES = "Give metres on a flat map, such as UTM's easting and northing."
LATITUDES, LONGITUDES = ("latitude", "lat"), ("longitude", "lon", "lng", "long")
# 11 km, or 10 cm.
LARGEST_SPAN = 0.1
# Within this many degrees of (0, 0), there is only sea.
OPEN_SEA = 4.5
# No mast this high has all its users within a metre of its foot.
MAST_M = 10


def fit_degrees(positions: Float[np.ndarray, "n coordinates"]) -> bool:
    """False if these, and so any more, cannot be one site's latitudes and longitudes."""
    flat = _located(positions)[:, :2]
    return bool((abs(flat - flat[:1]) < 2).all())


def look_like_degrees(
    positions: Float[np.ndarray, "n coordinates"], bs_position: Vector | None = None
) -> bool:
    """Whether the users huddle together, at numbers that are a place on land."""
    positions = _located(positions)
    if len(positions) < 3:
        return False
    flat, largest = positions[:, :2], LARGEST_SPAN
    if bs_position:
        height = positions[:, 2].mean() if positions.shape[1] == 3 else 0
        if abs(flat - bs_position[:2]).max() < 1 and abs(bs_position[2] - height) > MAST_M:
            largest = 2
    span, (near, far) = np.ptp(flat, axis=0), np.sort(abs(flat).max(axis=0))
    return bool(0 < span.min() <= span.max() < largest and near <= 90 and OPEN_SEA < far <= 360)


def share_one_spot(
    positions: Float[np.ndarray, "n coordinates"], channels: Complex[np.ndarray, "m ue bs"]
) -> bool:
    """Whether the channels have one gain and the same beams, as on a positioner's table.

    In degrees, these users would be a kilometre or more apart.
    """
    beams = abs(np.fft.fft2(channels))
    beams /= np.linalg.norm(beams, axis=(1, 2), keepdims=True)
    alike = (beams.mean(axis=0) ** 2).sum() > 0.8 and gain_db(channels).std() < 4
    return bool(alike and np.ptp(_located(positions)[:, :2], axis=0).max() > LARGEST_SPAN / 10)


def _located(positions: np.ndarray) -> np.ndarray:
    """A receiver without a fix logs NaN or (0, 0)."""
    return positions[np.isfinite(positions).all(axis=1) & positions[:, :2].any(axis=1)]
