"""Which training users are near a position: a balanced tree, which a few gathers descend."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.spatial import KDTree

LEAVES_PER_USER = 64
DEPTHS = (12, 18)
PROBES_PER_LEAF = 2
SHARE_SPREAD_EVENLY = 0.2


class Lookup(NamedTuple):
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

    def near(self, place: Float[Array, "batch 3"]) -> Int[Array, "batch neighbours"]:
        node = jnp.ones(len(place), jnp.int32)
        for _ in range(len(self.rows).bit_length() - 1):
            along = jnp.take_along_axis(place, self.axis[node][:, None], axis=1)[:, 0]
            node = 2 * node + (along > self.threshold[node])
        return self.rows[node - len(self.rows)]


def nearest_rows(
    places: Float[np.ndarray, "n 3"],
    queries: Float[np.ndarray, "m 3"],
    count: int,
    leave_own_out: bool = False,
) -> Int[np.ndarray, "m count"]:
    """A random row at each of the nearest distinct places, which repeat if there are too few."""
    distinct, place, repeats = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    ranks = np.arange(1, len(distinct) + 1)[int(leave_own_out and len(distinct) > 1) :][:count]
    found = KDTree(distinct).query(queries, ranks, workers=-1)[1][:, np.arange(count) % len(ranks)]
    which = np.random.default_rng(0).integers(repeats[found])
    return place.argsort(kind="stable")[(repeats.cumsum() - repeats)[found] + which].astype(
        np.int32
    )


def _probes(places: Float[np.ndarray, "n 3"], count: int) -> Float[np.ndarray, "count 3"]:
    """Where positions are likely to be asked for: around the users, and some all over their box."""
    rng = np.random.default_rng(0)
    spacing = KDTree(places).query(places, [min(4, len(places))])[0]
    spread = np.minimum(spacing, np.ptp(places, axis=0))  # users may all have one height
    rows = np.arange(count) % len(places)
    probes = places[rows] + 0.6 * spread[rows] * rng.normal(size=(count, 3))
    even = int(SHARE_SPREAD_EVENLY * count)
    probes[:even] = rng.uniform(probes.min(axis=0), probes.max(axis=0), (even, 3))
    return probes.astype(np.float32)
