"""Plane waves across the panels, with Sionna's signs."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float

from jchgen.radio.panels import Site

# A channel counts as dominated by its direct path when that holds this share of its power.
DOMINANT_SHARE = 0.4


def steering_vector(
    offsets: Float[np.ndarray, "antennas 3"], direction: Float[Any, "*batch 3"]
) -> Complex[Any, "*batch antennas"]:
    """The response to a path that leaves along, or arrives from, the unit vector `direction`."""
    xp = direction.__array_namespace__()
    # Not a matrix product, which a GPU would round to TF32.
    phase = 2 * np.pi * sum(direction[..., axis, None] * offsets[:, axis] for axis in range(3))
    return xp.cos(phase) + 1j * xp.sin(phase)


def direct_path(site: Site, from_bs: Float[Any, "*batch 3"]) -> Complex[Any, "*batch ue bs"]:
    """The unit-modulus channel of the straight line to a user at the offset `from_bs`."""
    xp = from_bs.__array_namespace__()
    direction = from_bs / xp.maximum(xp.linalg.norm(from_bs, axis=-1, keepdims=True), 1e-9)
    at_ue = steering_vector(site.ue_panel.offsets(), -direction)
    at_bs = steering_vector(site.bs_offsets(), direction)
    return at_ue[..., :, None] * at_bs[..., None, :]


def is_dominated(
    site: Site, channels: Complex[Any, "n ue bs"], path: Complex[Any, "n ue bs"]
) -> Bool[Any, " n"]:
    """For each channel, whether the unit-modulus `path` holds `DOMINANT_SHARE` of its power."""
    aligned = channels * path.conj()
    # Each pair of polarisations has a gain of its own.
    along = abs(aligned.reshape(-1, *site.by_polarisation).mean((2, 4))) ** 2
    return along.mean((1, 2)) > DOMINANT_SHARE * (abs(aligned) ** 2).mean((1, 2))
