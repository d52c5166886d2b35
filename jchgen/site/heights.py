"""How much a difference in height counts, beside one along the ground."""

import numpy as np
from jaxtyping import Float

from jchgen.site.neighbours import NeighbourSearch

WEIGHTS = (1 / 8, 2, 4, 8, 16, 64)
NEIGHBOURS, MOST_TRIED, FEWEST_PLACES = 8, 2000, 20
# Another weight than 1 must lower the error by this share.
LEAST_GAIN, NEARLY = 0.08, 0.6


def height_weight(
    places: Float[np.ndarray, "n 3"], *traits: Float[np.ndarray, "n values"]
) -> float | None:
    """The one at which neighbours best foretell a place's `traits`. None: height is as any axis."""
    if len(places) < FEWEST_PLACES:
        return None
    tried = np.s_[:: -(-len(places) // MOST_TRIED)]

    def errors(weight: float) -> np.ndarray:
        apart = places * (1, 1, weight)
        distances, rows = NeighbourSearch(apart).nearest(apart[tried], NEIGHBOURS, skip=1)
        shares = (distances + 1e-9) ** -2
        shares /= shares.sum(axis=1, keepdims=True)
        misses = (np.linalg.norm(x[rows] - x[tried, None], axis=-1) for x in traits)
        return np.array([np.sum(shares * x, axis=1).mean() for x in misses]) + 1e-6

    plain = errors(1)
    ratios = np.array([np.mean(errors(weight) / plain) for weight in WEIGHTS])
    if (most := 1 - ratios.min()) < LEAST_GAIN:
        return None
    # Blending floors biases the gain, so the largest that is nearly as good is taken.
    return WEIGHTS[np.flatnonzero(1 - ratios >= NEARLY * most)[-1]]
