"""The real channels of a comparison, checked and kept apart from its test users."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Complex

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, concatenate, row_count, take, with_height
from jchgen.data.pipeline import Index
from jchgen.data.sketches import Users
from jchgen.data.split import split_by_position
from jchgen.radio.panels import Site
from jchgen.site.runs import SiteRun, checked_index, load_runs, unseen_rows
from jchgen.training.run_files import TEST_FILE, UNUSED_FILE

FEWEST_REAL = 10
FEWEST_TEST = 20
MOST_TEST = 10_000
TEST_SHARE = 0.2
MOST_TEST_BYTES = 2**30

Channels = Complex[np.ndarray, "n rows bs"]
"""The rows are UE antennas, or what a `View` makes them."""
View = Callable[[Complex[np.ndarray, "n ue bs subcarriers"]], Channels]
"""What a task keeps of wideband channels."""


@dataclass(frozen=True)
class RealData:
    site: Site
    runs: list[SiteRun]
    test: Columns
    all_real: Columns | None
    """None if there is no more than a run trained on."""
    stochastic: Columns | None
    view: View
    """It has been applied to all but the runs' samples."""


def gather(
    folders: Sequence[Path],
    data: Dataset[Site] | None,
    test: Dataset[Site] | None,
    stochastic: Dataset[Site] | None,
    total: int,
    view: View | None = None,
) -> RealData:
    """All of it is narrowband if some of it is, or if there is no `view`."""
    runs = load_runs(folders, data, test, stochastic, narrow=view is None)
    seen_as: View = view if view and runs[0].site.subcarriers_hz else np.asarray
    for run in runs:
        if row_count(run.samples) < FEWEST_REAL:
            raise UserError(
                f"{run.name} trained on {row_count(run.samples)} samples, and a comparison needs "
                f"{FEWEST_REAL}."
            )
    real, given_test = (checked_index(each, runs) if each else None for each in (data, test))
    others = checked_index(stochastic, runs, real=False) if stochastic else None
    tested = test_samples(runs, given_test, real)
    rng = np.random.default_rng(0)

    def plain(samples: Columns) -> Columns:
        """Sources may differ in their labels, and in whether positions have a height."""
        channels, positions = seen_as(samples["channels"]), with_height(samples["positions"])
        return {"channels": channels, "positions": positions}

    def apart(index: Index, *taken: Columns) -> Columns:
        rows = np.flatnonzero(index.usable)
        rows = rows[~Users.at(index, rows).among(*map(Users.of, taken))]
        parts = index.by_block(rng.permutation(rows)[:total]) or [(0, rows)]
        return concatenate(plain(index.read(part)) for part in parts)

    largest = max(runs, key=lambda run: row_count(run.samples))
    if real is None and (largest.folder / UNUSED_FILE).exists():
        real = Index(largest.stored(UNUSED_FILE))
    all_real = None
    if real is not None and (room := total - row_count(largest.samples)) > 0:
        more = apart(real, tested, largest.samples)
        if row_count(more):
            chosen = rng.permutation(row_count(more))[:room]
            all_real = concatenate([plain(largest.samples), take(more, chosen)])
    if all_real is None:
        note(
            "There is no arm `all real`: --data and --total give no more than the runs trained on."
        )
    synthetic = apart(others, tested) if others else None
    if others and synthetic and not row_count(synthetic):
        raise UserError(f"{others.dataset.name} has channels only at the test positions.")
    return RealData(runs[0].site, runs, plain(tested), all_real, synthetic, seen_as)


def test_samples(runs: list[SiteRun], test: Index | None, real: Index | None) -> Columns:
    """Of --test; or else of the first run's test split; or else a share of --data."""
    if test is None and runs[0].held_out:
        test = Index(runs[0].stored(TEST_FILE))
    index = test or real
    if index is None:
        raise UserError(
            f"{runs[0].name} held out no samples. Give real ones with --test or --data."
        )
    rows = unseen_rows(index, runs)
    if index is real and len(rows) >= FEWEST_TEST:
        usable = np.isin(np.arange(len(index.usable)), rows)
        split = split_by_position(index.positions, usable, TEST_SHARE, None, seed=0)
        rows = np.concatenate([split.validation, split.test])
    if len(rows) < FEWEST_TEST:
        raise UserError(
            f"{index.dataset.name} leaves {len(rows)} test samples that are new to the runs, "
            f"and a comparison needs {FEWEST_TEST}. Give more with --test, or raise --holdout."
        )
    most = np.clip(MOST_TEST_BYTES // index.row_bytes, FEWEST_TEST, MOST_TEST)
    return index.load(np.random.default_rng(0).permutation(rows)[:most])
