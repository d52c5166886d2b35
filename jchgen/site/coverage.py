"""Where a site has users, as far as its training positions show."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from jchgen.data.split import SAME_PLACE_M
from jchgen.site.site_map import SiteMap

CORNERS = 5
# In spacings, each being the distance from a user to its third nearest.
LONGEST_SIDE = 1.5
FAR = 2.0


class Coverage:
    def __init__(self, site_map: SiteMap) -> None:
        self._map, self._tree = site_map, KDTree(site_map.places)
        places, typical = site_map.places, np.median(site_map.spacing)
        # A lone user says little about its surroundings.
        self._spacing = np.clip(site_map.spacing, typical, 2 * typical)
        ranks = np.minimum(np.arange(CORNERS) + 2, len(places))
        lengths, rows = self._tree.query(places, ranks)
        # A longer side may cross a building, so it only points the way for a short step.
        too_long = lengths > LONGEST_SIDE * typical
        shares = np.where(too_long, 0.25 * typical / np.maximum(lengths, SAME_PLACE_M), 1)
        self._sides = (places[rows] - places[:, None]) * shares[..., None]

    def is_far(self, positions: Float[np.ndarray, "n coordinates"]) -> Bool[np.ndarray, " n"]:
        distances, nearest = self._tree.query(self._map.to_local(positions), workers=-1)
        return distances > FAR * self._spacing[nearest] + SAME_PLACE_M

    def draw_positions(
        self, count: int, seed: int, first: int
    ) -> Float[np.ndarray, "n coordinates"]:
        """Rows `first` onward of an endless list. Each is in a triangle of nearby users."""
        generator = np.random.Generator(np.random.PCG64(seed).advance(5 * first))
        uniform = generator.random((count, 5))  # one draw of the bit generator per value
        user, a, b = (uniform[:, :3] * (len(self._sides), CORNERS, CORNERS - 1)).astype(int).T
        along = uniform[:, 3:]
        along = np.where(along.sum(axis=1, keepdims=True) > 1, 1 - along, along)
        local = self._map.places[user] + along[:, :1] * self._sides[user, a]
        local += along[:, 1:] * self._sides[user, (a + 1 + b) % CORNERS]
        return (local + self._map.origin)[:, : self._map.coordinates]
