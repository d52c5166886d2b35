"""Where users had no signal. A draw there is zeros.

A position follows one of its neighbours, served or not. Shadows run along the rays from the BS,
so one that stands on the same ray counts for more.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key

from jchgen.base.console import listed, note
from jchgen.data.pipeline import Index
from jchgen.data.places import SAME_PLACE_M
from jchgen.data.split import Rows
from jchgen.site.neighbours import NeighbourSearch
from jchgen.site.site_map import SiteMap
from jchgen.site.twin import world
from jchgen.site.twin.rays import ALONG_THE_RAY, dot

NEIGHBOURS, DISTANCE_POWER = 24, 4
# A user of zeros is in an outage if so many of its nearest are too. If not, it was lost.
NEAREST, FEWEST_SILENT = 6, 2
# The standard errors by which zeros must keep more to each other than by chance.
CLUSTERED = 4
MOST_PLACES = 2**13


class Outage(NamedTuple):
    places: Float[Any, "places 3"]
    """Local, and with heights as `SiteMap.apart` has them."""
    silent: Bool[Any, " places"]

    @classmethod
    def fit(cls, site_map: SiteMap, index: Index, rows: Rows) -> "Outage | None":
        """It takes as large a share of the users of zeros as `rows` are of the others."""
        rng = np.random.default_rng(0)
        # An importer puts a user who has no position at the origin.
        zeros = rng.permutation(np.flatnonzero(~index.usable & index.positions.any(axis=1)))
        zeros = np.sort(zeros[: round(len(zeros) * len(rows) / index.usable.sum())])
        if not len(zeros):
            return None
        served = site_map.apart(site_map.places).astype(np.float32)
        places, place = np.unique(
            site_map.apart(site_map.to_local(index.positions[zeros])), axis=0, return_inverse=True
        )
        out = _in_an_outage(served, places)
        if len(lost := zeros[~out[place]]):
            note(
                f"Left out {len(lost):,} user(s) of zeros who stand among served ones, as lost "
                f"measurements: {listed('row', lost)}."
            )
        if not out.any():
            return None
        note(f"{out[place].sum():,} users of zeros mark an outage. Draws there are zeros too.")
        places = np.concatenate([served, places[out]])
        kept = np.sort(rng.permutation(len(places))[:MOST_PLACES])
        return cls(places[kept], kept >= len(served))

    def serves(
        self,
        worlds: Key[Array, " batch"] | None,
        apart: Float[Array, "batch 3"],
        bs_place: Float[np.ndarray, " 3"] | None,
    ) -> Bool[Array, " batch"]:
        """In each position's world. None: what is more likely."""
        rows, _ = world.nearest(self.places, apart, NEIGHBOURS)
        step = apart[:, None] - self.places[rows]
        square = dot(step, step) + SAME_PLACE_M**2
        if bs_place is not None:
            ray = (apart - bs_place[None].astype(np.float32)).at[:, 2].set(0)[:, None]
            square -= (1 - ALONG_THE_RAY) * dot(step, ray) ** 2 / (dot(ray, ray) + SAME_PLACE_M)
        weights = (square / square.min(axis=1, keepdims=True)) ** (-DISTANCE_POWER / 2)
        if worlds is None:
            return jnp.sum(weights * jnp.where(self.silent[rows], -1, 1), axis=1) > 0
        # Other numbers than the channel's own neighbours get.
        weights *= jnp.exp(world.lots(worlds, ~rows)[1])
        return ~self.silent[jnp.take_along_axis(rows, weights.argmax(axis=1)[:, None], 1)[:, 0]]


def _in_an_outage(
    served: Float[np.ndarray, "m 3"], silent: Float[np.ndarray, "n 3"]
) -> Bool[np.ndarray, " n"]:
    search = NeighbourSearch(np.concatenate([served, silent]))
    distances, nearest = search.nearest(silent, NEAREST, skip=1)
    alike, chance = nearest >= len(served), (len(silent) - 1) / (len(search.places) - 1)
    # Pairs of neighbours are mostly counted twice.
    doubt = np.sqrt(2 * chance * (1 - chance) / alike.size)
    clustered = alike.mean() > chance + CLUSTERED * doubt
    return clustered & (alike.sum(axis=1) >= FEWEST_SILENT) & (distances[:, 0] > SAME_PLACE_M)
