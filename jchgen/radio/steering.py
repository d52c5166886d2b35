"""The direct path from the BS to a user, along which channels are steered."""

from typing import Any

from jaxtyping import Bool, Complex, Float

from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, response

# A channel counts as dominated by its direct path when that holds this share of its power.
DOMINANT_SHARE = 0.4


def direct_path(site: Site, from_bs: Float[Any, "*batch 3"]) -> Complex[Any, "*batch ue bs"]:
    """The unit-modulus channel of the straight line to a user `from_bs` metres away."""
    xp = from_bs.__array_namespace__()
    length = xp.maximum(xp.linalg.norm(from_bs, axis=-1, keepdims=True), 1e-9)
    direction = (from_bs / length)[..., None, :]
    gains = xp.ones((*direction.shape[:-1], *site.by_polarisation[::2]), complex)
    return response(Paths(gains, -direction, site.in_bs_axes(direction)), site.panels)


def is_dominated(
    site: Site, channels: Complex[Any, "n ue bs"], path: Complex[Any, "n ue bs"]
) -> Bool[Any, " n"]:
    """For each channel, whether the unit-modulus `path` holds `DOMINANT_SHARE` of its power."""
    aligned = channels * path.conj()
    # Each pair of polarisations has a gain of its own.
    along = abs(aligned.reshape(-1, *site.by_polarisation).mean((2, 4))) ** 2
    return along.mean((1, 2)) > DOMINANT_SHARE * (abs(aligned) ** 2).mean((1, 2))
