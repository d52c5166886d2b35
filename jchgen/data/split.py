"""Training, validation and test rows, which never share a place."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Integer

from jchgen.base.errors import UserError
from jchgen.data.places import SAME_PLACE_M, number_places

MOST_FOR_VALIDATION = 500
FEWEST_TRAINING_ROWS = 2

Rows = Integer[np.ndarray, " rows"]


@dataclass(frozen=True)
class Split:
    """Row numbers, each part in random order, so that any prefix is a fair sample of it."""

    train: Rows
    validation: Rows
    test: Rows

    def describe(self, zeros: int | np.integer) -> str:
        dropped = f" Left out {zeros:,} with a channel of zeros." if zeros else ""
        return (
            f"{len(self.train):,} training, {len(self.validation):,} validation and "
            f"{len(self.test):,} test samples.{dropped}"
        )


def split_by_position(
    positions: Float[np.ndarray, "n coordinates"],
    usable: Bool[np.ndarray, " n"],
    holdout: float,
    train_size: int | None,
    seed: int,
    repeat: int = 0,
) -> Split:
    """The held-out rows depend on neither `train_size` nor `repeat`, which picks that many.

    Smaller sizes are subsets of larger.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.flatnonzero(usable))
    place = number_places(positions[rows])
    places = place.max(initial=-1) + 1
    rank = rng.permutation(places)[place]
    held_out, validation = held_out_counts(places, holdout)
    train = rows[rank >= held_out]
    if repeat and train_size:
        train = np.random.default_rng((seed, repeat)).permutation(train)
    train = limited(train, train_size, holdout)
    return Split(train, rows[rank < validation], rows[(validation <= rank) & (rank < held_out)])


def held_out_counts(total: int, holdout: float) -> tuple[int, int]:
    """How many to hold out, and how many of those are for validation."""
    held_out = min(int(np.ceil(holdout * total - 1e-9)), max(total - 1, 0))
    return held_out, min(held_out // 2, MOST_FOR_VALIDATION)


def limited(train: Rows, train_size: int | None, holdout: float) -> Rows:
    if train_size is not None and train_size > len(train):
        raise UserError(
            f"--train-size {train_size}: only {len(train)} samples are left for training at "
            f"--holdout {holdout}. Lower either."
        )
    if len(train[:train_size]) < FEWEST_TRAINING_ROWS:
        raise UserError(
            f"Training needs at least {FEWEST_TRAINING_ROWS} non-zero channels, and the data, "
            f"--holdout and --train-size leave {len(train[:train_size])}."
        )
    return train[:train_size]


def is_among(
    positions: Float[np.ndarray, "n coordinates"], others: list[Float[np.ndarray, "m _"]]
) -> Bool[np.ndarray, " n"]:
    """Whether each position is one of `others`, by the coordinates that both have."""
    from scipy.spatial import KDTree

    found = np.zeros(len(positions), bool)
    for known in filter(len, others):
        shared = np.s_[:, : min(positions.shape[1], known.shape[1])]
        tree = KDTree(known[shared])
        found |= np.isfinite(tree.query(positions[shared], distance_upper_bound=SAME_PLACE_M)[0])
    return found
