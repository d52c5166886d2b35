"""Know a row by its content, whatever its scale or its rounding.

Runs store sketches, so `sketch` is part of their format.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from jchgen.data.dataset import Columns
from jchgen.data.pipeline import Index
from jchgen.data.split import Rows, is_among

CHIRP_RATES = np.sqrt([2, 3, 5, 7])
# A round trip through bfloat16 moves a sketch by about 2e-3.
WIDEST_MATCH = 1e-2
FLOAT32_NOISE = 1e-5
# A copy is this many times closer than all but the closest 1% of distinct rows are.
MARGIN = 4
PROBES = 2000
# Where more rows than this share have a twin elsewhere, a copy must also be near.
MOST_TWINS = 0.002
NEAR_M = 1.0

Sketches = Float[np.ndarray, "n 8"]
Positions = Float[np.ndarray, "n coordinates"]


class Users(NamedTuple):
    """What tells the rows of a site apart. There may be sketches of the first positions only."""

    positions: Positions
    sketches: Sketches

    @classmethod
    def of(cls, samples: Columns) -> "Users":
        return cls(samples["positions"], sketch(samples["channels"]))

    @classmethod
    def at(cls, index: Index, rows: Rows) -> "Users":
        """In the order of `rows`, with one block in memory at a time."""
        parts = index.by_block(rows) or [(0, rows)]
        stored = np.concatenate([sketch(index.read(part)["channels"]) for part in parts])
        return cls(index.positions[rows], stored[np.argsort(np.argsort(rows))])

    def among(self, *others: "Users") -> Bool[np.ndarray, " n"]:
        """Whether each has the position or the channel of one of `others`."""
        found = is_among(self.positions, [known.positions for known in others])
        for known in others:
            places = self.positions, known.positions[: len(known.sketches)]
            found |= are_copies(self.sketches, known.sketches, places)
        return found


def sketch(rows: Complex[np.ndarray, "n ..."]) -> Sketches:
    """Each row's products with four chirps, as real numbers of unit length."""
    entries = math.prod(rows.shape[1:])
    products = (rows.reshape(len(rows), entries) @ _chirps(entries)).view(np.float64)
    length = np.linalg.norm(products, axis=1, keepdims=True)
    return (products / np.where(length, length, 1)).astype(np.float32)


@cache
def _chirps(entries: int) -> Complex[np.ndarray, "entries 4"]:
    """As good as random numbers, and the same in every version of NumPy."""
    return np.exp(2j * np.pi * (np.outer(np.arange(1, entries + 1) ** 2, CHIRP_RATES) % 1))


def are_copies(
    sketches: Sketches, known: Sketches, places: tuple[Positions, Positions] | None = None
) -> Bool[np.ndarray, " n"]:
    """Whether each is one of the `known` rows. `places` are the positions of both, in metres.

    The known rows show how alike distinct rows are, and so how close a copy must be.
    """
    from scipy.spatial import KDTree

    if not len(known):
        return np.zeros(len(sketches), bool)
    tree, probes = KDTree(known), np.s_[:: -(-len(known) // PROBES)]
    widest = MARGIN * WIDEST_MATCH
    gaps, nearest = tree.query(known[probes], 8, distance_upper_bound=widest)
    distinct = gaps > FLOAT32_NOISE
    reach = np.quantile(np.where(distinct, gaps.clip(max=widest), widest).min(1), 0.01) / MARGIN

    if places is not None:
        ours, theirs = (each[:, :2] for each in places)
        apart = np.linalg.norm(theirs[nearest % len(known)] - theirs[probes, None], axis=-1)
        # In a symmetric scene, a user's mirror image has the same channel.
        if (~distinct & (apart > NEAR_M)).any(axis=1).mean() > MOST_TWINS:
            sketches = np.hstack([sketches, ours * reach / NEAR_M])
            tree = KDTree(np.hstack([known, theirs * reach / NEAR_M]))
    return np.isfinite(tree.query(sketches, distance_upper_bound=reach, workers=-1)[0])
