"""Which users are near a position: an exact search, and its answers as a table for devices.

Places and positions are in metres.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from scipy.spatial import KDTree

SPACING_NEIGHBOUR = 3
# For these, starting threads takes longer than the search.
FEW_ROWS = 1000
LEAVES_PER_USER = 64
DEPTHS = (12, 18)
# XLA's time and memory for compiling one kernel can grow exponentially with its levels.
LEVELS_PER_KERNEL = 4
PROBES_PER_LEAF = 2
MOST_PROBED_PLACES = 2**17
SHARE_SPREAD_EVENLY = 0.2


class NeighbourSearch:
    def __init__(self, places: Float[np.ndarray, "places coordinates"]) -> None:
        self.places, self._tree = places, KDTree(places)

    def nearest(
        self, positions: Float[np.ndarray, "n coordinates"], count: int = 1, skip: int = 0
    ) -> tuple[Float[np.ndarray, "n count"], Int[np.ndarray, "n count"]]:
        """Distances and rows, after the `skip` nearest. If they run out, the farthest repeats."""
        ranks = np.minimum(np.arange(count) + skip + 1, len(self.places))
        return self._tree.query(positions, ranks, workers=-1 if len(positions) > FEW_ROWS else 1)

    def spacing(self) -> Float[np.ndarray, " places"]:
        """From each place to its third nearest."""
        return self.nearest(self.places, skip=SPACING_NEIGHBOUR)[0][:, 0]


class Lookup(NamedTuple):
    """A balanced tree, which a few gathers descend. A leaf lists the users nearest to it."""

    axis: Int[Any, " nodes"]
    """Node 1 is the root, and node n has the children 2n and 2n + 1."""
    threshold: Float[Any, " nodes"]
    rows: Int[Any, "leaves neighbours"]

    @classmethod
    def fit(cls, places: Float[np.ndarray, "n 3"], neighbours: int) -> "Lookup":
        """Leaves hold equal numbers of probes, so they are small wherever users are dense."""
        depth = int(np.clip(np.log2(LEAVES_PER_USER * len(places)), *DEPTHS))
        probes = _probes(np.unique(places, axis=0), PROBES_PER_LEAF << depth)[None]
        axes, thresholds = [np.zeros(1, int)], [np.zeros(1)]
        for _ in range(depth):
            axis = probes.var(axis=1).argmax(axis=1)
            along = np.take_along_axis(probes, axis[:, None, None], 2)[..., 0]
            order, half = along.argsort(axis=1), along.shape[1] // 2
            axes.append(axis)
            thresholds.append(np.take_along_axis(along, order[:, half - 1 : half + 1], 1).mean(1))
            probes = np.take_along_axis(probes, order[..., None], 1).reshape(-1, half, 3)
        rows = nearest_rows(places, probes.mean(axis=1), neighbours)
        return cls(
            np.concatenate(axes, dtype=np.int32), np.concatenate(thresholds, dtype=np.float32), rows
        )

    @classmethod
    def of_grid(cls, rows: Int[np.ndarray, "x y z"], span: Float[np.ndarray, " 3"]) -> "Lookup":
        """Runs up to format 3 have a row for each cell of a grid, whose sides are powers of 2."""
        axes, thresholds = [np.zeros(1, np.int32)], [np.zeros(1, np.float32)]
        for axis, cells in enumerate(rows.shape):
            for parts in 2 ** np.arange(cells.bit_length() - 1):
                # A position on a border belongs to the upper cell.
                borders = ((np.arange(parts) + 0.5) / parts - 0.5 - 1e-7) * span[axis]
                nodes = 2 ** (len(axes) - 1)
                axes.append(np.full(nodes, axis, np.int32))
                thresholds.append(np.tile(borders.astype(np.float32), nodes // parts))
        return cls(np.concatenate(axes), np.concatenate(thresholds), rows.reshape(-1, 1))

    def near(self, place: Float[Array, "batch 3"]) -> Int[Array, "batch neighbours"]:
        def descend(_: int, node: Array) -> Array:
            along = lax.select_n(self.axis[node], *place.T)
            return 2 * node + (along > self.threshold[node])

        root = jnp.ones(len(place), jnp.uint32)  # a signed index costs a GPU more kernels
        depth = len(self.rows).bit_length() - 1
        node = lax.fori_loop(0, depth, descend, root, unroll=LEVELS_PER_KERNEL)
        return self.rows[node - len(self.rows)]

    def nearest(
        self, places: Float[Array, "n 3"], place: Float[Array, "batch 3"]
    ) -> Int[Array, " batch"]:
        """`places` are those that it was fitted to."""
        rows = self.near(place).T
        best, least = rows[0], jnp.full(len(place), jnp.inf)
        for row in rows:  # an argmin would be a kernel of its own
            square = sum((places[row, axis] - place[:, axis]) ** 2 for axis in range(3))
            best, least = jnp.where(square < least, row, best), jnp.minimum(square, least)
        return best


def nearest_rows(
    places: Float[np.ndarray, "n 3"],
    queries: Float[np.ndarray, "m 3"],
    count: int,
    leave_own_out: bool = False,
) -> Int[np.ndarray, "m count"]:
    """A random row at each of the nearest distinct places, which repeat if there are too few."""
    distinct, place, repeats = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    skip = int(leave_own_out and len(distinct) > 1)
    found = NeighbourSearch(distinct).nearest(queries, count, skip)[1]
    found = found[:, np.arange(count) % (len(distinct) - skip)]
    which = np.random.default_rng(0).integers(repeats[found])
    return place.argsort(kind="stable")[(repeats.cumsum() - repeats)[found] + which].astype(
        np.int32
    )


def _probes(places: Float[np.ndarray, "n 3"], count: int) -> Float[np.ndarray, "count 3"]:
    """Where positions are likely to be asked for: around the users, and some all over their box."""
    rng = np.random.default_rng(0)
    places = places[:: -(-len(places) // MOST_PROBED_PLACES)]
    spacing = NeighbourSearch(places).spacing()[:, None]
    spread = np.minimum(spacing, np.ptp(places, axis=0))  # users may all have one height
    rows = np.arange(count) % len(places)
    probes = places[rows] + 0.6 * spread[rows] * rng.normal(size=(count, 3))
    even = int(SHARE_SPREAD_EVENLY * count)
    probes[:even] = rng.uniform(probes.min(axis=0), probes.max(axis=0), (even, 3))
    return probes.astype(np.float32)
