"""Training, validation and test rows, which never share a position."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Integer

from jchgen.base.errors import UserError

SAME_PLACE_M = 1e-3
MOST_VALIDATION_POSITIONS = 500
FEWEST_TRAINING_ROWS = 2

Rows = Integer[np.ndarray, " rows"]


@dataclass(frozen=True)
class Split:
    """Row numbers, each part in random order, so that any prefix is a fair sample of it."""

    train: Rows
    validation: Rows
    test: Rows


def split_by_position(
    positions: Float[np.ndarray, "n coordinates"],
    usable: Bool[np.ndarray, " n"],
    holdout: float,
    train_size: int | None,
    seed: int,
) -> Split:
    """The held-out rows do not depend on `train_size`, and smaller sizes are subsets of larger."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.flatnonzero(usable))
    place = _number_places(positions[rows])
    places = place.max(initial=-1) + 1
    rank = rng.permutation(places)[place]
    held_out = min(int(np.ceil(holdout * places - 1e-9)), max(places - 1, 0))
    validation = min(held_out // 2, MOST_VALIDATION_POSITIONS)
    train = rows[rank >= held_out]
    if train_size is not None and train_size > len(train):
        raise UserError(
            f"--train-size {train_size}: only {len(train)} of {len(positions)} samples are left "
            f"for training at --holdout {holdout}. Lower either."
        )
    if len(train[:train_size]) < FEWEST_TRAINING_ROWS:
        raise UserError(
            f"Training needs at least {FEWEST_TRAINING_ROWS} non-zero channels, and the data, "
            f"--holdout and --train-size leave {len(train[:train_size])}."
        )
    test = rows[(validation <= rank) & (rank < held_out)]
    return Split(train[:train_size], rows[rank < validation], test)


def _number_places(positions: Float[np.ndarray, "n coordinates"]) -> Integer[np.ndarray, " n"]:
    """`np.unique(axis=0)` gives the same, several times slower."""
    cells = np.rint(positions / SAME_PLACE_M)
    order = np.lexsort(cells.T)
    is_new = np.diff(cells[order], axis=0, prepend=np.nan).any(axis=1)
    place = np.empty(len(cells), np.int64)
    place[order] = np.cumsum(is_new) - 1
    return place
