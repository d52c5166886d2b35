"""Where a site has users, as far as its training positions show."""

from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jchgen.base.errors import UserError
from jchgen.data.places import SAME_PLACE_M
from jchgen.importers.degrees import IN_METRES, fit_degrees, look_like_degrees
from jchgen.inference.batching import draw_key
from jchgen.site.neighbours import NeighbourSearch
from jchgen.site.site_map import SiteMap

CORNERS = 5
# In spacings, each being the distance from a user to its third nearest.
LONGEST_SIDE = 1.5
FAR = 2.0
# Their products are exact in float32, so every device and every batch gives the same positions.
SIDE_BITS, ALONG_BITS = 11, 12
# Of longitude at 70° north, so that a site spans no more degrees than this makes it.
METRES_PER_DEGREE = 38_000
POSITION_DRAW = 2**32 - 1  # no channel has this number


class Coverage:
    def __init__(self, site_map: SiteMap) -> None:
        self._map, self._search = site_map, NeighbourSearch(site_map.apart(site_map.places))
        places, typical = site_map.places, np.median(site_map.spacing)
        # A lone user says little about its surroundings.
        self._spacing = np.clip(site_map.spacing, typical, 2 * typical)
        lengths, rows = self._search.nearest(self._search.places, CORNERS, skip=1)
        # A longer side may cross a building, so it only points the way for a short step.
        too_long = lengths > LONGEST_SIDE * typical
        shares = np.where(too_long, 0.25 * typical / np.maximum(lengths, SAME_PLACE_M), 1)
        mantissa, exponent = np.frexp((places[rows] - places[:, None]) * shares[..., None])
        self._sides = np.ldexp(np.trunc(mantissa * 2**SIDE_BITS), exponent - SIDE_BITS)

    def is_far(self, positions: Float[np.ndarray, "n coordinates"]) -> Bool[np.ndarray, " n"]:
        """Whether each lies where training had no users. Positions are the user's, in metres."""
        return self.is_far_local(self._map.to_local(positions))

    def is_far_local(self, local: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, " n"]:
        distances, nearest = self._search.nearest(self._map.apart(local))
        return (distances > FAR * self._spacing[nearest] + SAME_PLACE_M)[:, 0]

    def draw(self, seed: int, first: int, count: int) -> Float[Array, "count 3"]:
        """Local positions on the device: rows `first` onward of a list that repeats after 2³²."""
        return _in_triangles(*self._on_device, np.array([seed, first % 2**32], np.uint32), count)

    @cached_property
    def _on_device(self) -> tuple[Array, Array]:
        return jax.device_put((self._map.places.astype("float32"), self._sides.astype("float32")))


def require_metres(site_map: SiteMap, positions: Float[np.ndarray, "n coordinates"]) -> None:
    """Read as metres, a site's latitudes and longitudes are all but one spot."""
    if len(positions) < 3 or not (fit_degrees(positions[:3]) and look_like_degrees(positions)):
        return
    if np.ptp(positions[:, :2], axis=0).max() < site_map.span.max() / METRES_PER_DEGREE:
        raise UserError(
            f"The positions seem to be latitude and longitude. {IN_METRES} If they are metres, "
            "pass as_given=True."
        )


@partial(jax.jit, static_argnums=3)
def _in_triangles(
    places: Float[Array, "n 3"], sides: Float[Array, "n corners 3"], where: Array, count: int
) -> Float[Array, "count 3"]:
    """Each in a triangle of a user and two of its neighbours."""
    seed, rows = where[0], where[1] + jnp.arange(count, dtype=np.uint32)
    keys = jax.vmap(draw_key, (None, 0, None))(seed, rows, jnp.uint32(POSITION_DRAW))
    choice, bits = jax.random.key_data(keys)[:, :2].T
    choice, user = jnp.divmod(choice, len(places))
    a, b = jnp.divmod(choice % (CORNERS * (CORNERS - 1)), CORNERS - 1)
    along = (jnp.stack([bits, bits >> ALONG_BITS], axis=1) % 2**ALONG_BITS + 0.5) / 2**ALONG_BITS
    along = jnp.where(along.sum(axis=1, keepdims=True) > 1, 1 - along, along)
    first, second = sides[user, a], sides[user, (a + 1 + b) % CORNERS]
    return places[user] + (along[:, :1] * first + along[:, 1:] * second)
