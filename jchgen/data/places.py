"""Which rows were taken at one place, and which positions cannot be of the site."""

import numpy as np
import scipy  # loads `spatial` and `sparse`, which are slow to import, only when they are used
from jaxtyping import Bool, Float, Integer

SAME_PLACE_M = 1e-3
# Radii of a stop, as shares of the distance between users who would be spread evenly.
STOP_RADII = (0.01, 0.03, 0.1)
# The wider radii hold only for a site that is mostly stops, and so has this share of places.
FEW_PLACES = 0.6
# A stop is at most this many radii across. What is longer is a route.
WIDEST_STOP = 6
FEWEST_AT_A_STOP = 3
MOST_SEARCHED = 2**20
# A stray is this many site radii from its third nearest place.
STRAY_RADII = 4
FEWEST_FOR_STRAYS = 20

Positions = Float[np.ndarray, "n coordinates"]
Numbers = Integer[np.ndarray, " n"]


def number_places(positions: Positions) -> Numbers:
    """From 0. Rows within a millimetre share a number, and so do a stop's jittered snapshots."""
    place = _number_cells(positions, SAME_PLACE_M)
    spots = centres(positions, place)
    if not FEWEST_AT_A_STOP < len(spots) <= MOST_SEARCHED:
        return place
    even = 2 * _site_radius(spots) / len(spots) ** 0.5
    radii = [share * even for share in STOP_RADII if share * even > SAME_PLACE_M]
    stops = [_stops(spots, radius) for radius in radii] or [np.arange(len(spots))]
    return min([x for x in stops if x.max() < FEW_PLACES * len(spots)] or stops[:1], key=max)[place]


def centres(positions: Positions, place: Numbers) -> Float[np.ndarray, "places coordinates"]:
    sums = np.column_stack([np.bincount(place, column) for column in positions.T])
    return sums / np.bincount(place)[:, None]


def is_stray(positions: Positions) -> Bool[np.ndarray, " n"]:
    """Alone and far outside the site, as where a receiver had no fix."""
    spots = centres(positions, place := number_places(positions))
    stray = np.zeros(len(spots), bool)
    if len(spots) >= FEWEST_FOR_STRAYS:
        radius, out = _site_radius(spots), _from_the_middle(spots)
        if (outside := out > radius).any():
            apart = scipy.spatial.KDTree(spots[outside]).query(spots[outside], [4])[0][:, 0]
            stray[outside] = np.minimum(apart, out[outside] - radius) > STRAY_RADII * radius
    return stray[place]


def _from_the_middle(spots: Positions) -> Float[np.ndarray, " n"]:
    return np.linalg.norm(spots - np.median(spots, axis=0), axis=1)


def _site_radius(spots: Positions) -> float:
    return float(np.quantile(_from_the_middle(spots), 0.9))


def _stops(spots: Positions, radius: float) -> Numbers:
    """Spots are first joined by cells, so that a long stop does not make pairs without end."""
    cell = _number_cells(spots, radius / 2)
    cells = centres(spots, cell)
    pairs = scipy.spatial.KDTree(cells).query_pairs(radius, output_type="ndarray").T
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1]), pairs), (len(cells),) * 2)
    group = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][cell]
    reach = np.zeros(group.max() + 1)
    np.maximum.at(reach, group, np.linalg.norm(spots - centres(spots, group)[group], axis=1))
    is_stop = (np.bincount(group) >= FEWEST_AT_A_STOP) & (2 * reach < WIDEST_STOP * radius)
    first = np.unique(group, return_index=True)[1]
    joined = np.where(is_stop[group], first[group], np.arange(len(spots)))
    return np.unique(joined, return_inverse=True)[1]


def _number_cells(positions: Positions, side: float) -> Numbers:
    """`np.unique(axis=0)` gives the same, several times slower."""
    cells = np.rint(positions / side)
    order = np.lexsort(cells.T)
    is_new = np.diff(cells[order], axis=0, prepend=np.nan).any(axis=1)
    place = np.empty(len(cells), np.int64)
    place[order] = np.cumsum(is_new) - 1
    return place
