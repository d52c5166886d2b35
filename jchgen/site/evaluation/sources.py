"""What is scored: a run, another tool's channels, or a baseline."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex

from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns
from jchgen.data.split import Rows
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site.evaluation import delays
from jchgen.site.evaluation.baselines import Neighbours
from jchgen.site.runs import SiteRun

Generate = Callable[[np.ndarray, int, int], np.ndarray]
"""From positions, a number of draws and the row number of the first, to [n, draws, ue, bs, ...]."""


class Source(NamedTuple):
    generate: Generate
    along_tracks: Generate
    """Makes draws that are consistent in space, if it can."""
    best_guess: Callable[[np.ndarray], np.ndarray] | None = None
    stored_draws: int | None = None
    """If it has made them already, how many. It then has no latency."""


def of_run(run: SiteRun, steps: int | None, seed: int) -> Source:
    def generate(where: np.ndarray, draws: int, first: int, **more: bool) -> np.ndarray:
        return run.sample(where, draws=draws, steps=steps, seed=seed, first=first, **more)

    if not run.model.is_twin:
        return Source(generate, generate)
    best_guess = partial(run.model.best_guess, served=True, antenna_order=OUR_ORDER, as_given=True)
    consistent = partial(generate, consistent=True)
    return Source(generate, consistent, best_guess if delays.has_delays(run.site) else None)


def of_channels(name: str, channels: Complex[np.ndarray, "n draws ..."], rows: Rows) -> Source:
    """`rows` are those of the test users."""
    empty = ~channels.reshape(*channels.shape[:2], -1).any(axis=2)[rows]
    if empty.any():
        row, draw = np.argwhere(empty)[0]
        raise UserError(
            f"{name} has {empty.sum():,} channel(s) of zeros where the test user has a signal, the "
            f"first in row {rows[row]}, draw {draw} (counting from 0). Zeros have no beams to "
            "score. Give the channel of a user who is served."
        )

    def stored(where: np.ndarray, _: int, first: int) -> np.ndarray:
        return channels[rows[first : first + len(where)]]

    return Source(stored, stored, stored_draws=channels.shape[1])


def baselines(
    site: Site, samples: Columns, coordinates: int, seed: int
) -> Iterator[tuple[str, Source]]:
    neighbours = Neighbours(site, samples | {"positions": samples["positions"][:, :coordinates]})
    shared = np.s_[:, : samples["positions"].shape[1]]

    def copying(copy: Callable[[np.ndarray], np.ndarray]) -> Source:
        def once(where: np.ndarray) -> np.ndarray:
            return copy(where[shared])

        def repeated(where: np.ndarray, draws: int, _: int) -> np.ndarray:
            # Two equal draws give the same scores as any larger number.
            return once(where)[:, None].repeat(min(draws, 2), axis=1)

        return Source(repeated, repeated, once if delays.has_delays(site) else None)

    def drawn(where: np.ndarray, draws: int, first: int) -> np.ndarray:
        return neighbours.drawn(where[shared], draws, (seed, first))

    yield "nearest", copying(neighbours.nearest)
    if site.bs_position is not None:
        yield "nearest, re-steered", copying(neighbours.resteered)
    yield "random neighbour", Source(drawn, drawn)
