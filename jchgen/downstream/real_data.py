"""The real channels of a comparison, checked and kept apart from its test users."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, concatenate, row_count, take, with_height
from jchgen.data.pipeline import Index
from jchgen.data.sketches import Users
from jchgen.data.split import split_by_position
from jchgen.importers.opening import open_dataset
from jchgen.radio.panels import Site
from jchgen.site.runs import SiteRun, checked_index, load_runs, unseen_rows
from jchgen.training.run_files import TEST_FILE, UNUSED_FILE

FEWEST_REAL = 10
FEWEST_TEST = 20
MOST_TEST = 10_000
TEST_SHARE = 0.2


@dataclass(frozen=True)
class RealData:
    site: Site
    runs: list[SiteRun]
    test: Columns
    all_real: Columns | None
    """None if there is no more than a run trained on."""
    stochastic: Columns | None


def gather(
    folders: Sequence[Path],
    data: Dataset[Site] | None,
    test: Dataset[Site] | None,
    stochastic: Dataset[Site] | None,
    total: int,
) -> RealData:
    runs = load_runs(folders)
    for run in runs:
        if row_count(run.samples) < FEWEST_REAL:
            raise UserError(
                f"{run.name} trained on {row_count(run.samples)} samples, and a comparison needs "
                f"{FEWEST_REAL}."
            )
    real, given_test = (checked_index(each, runs) if each else None for each in (data, test))
    others = checked_index(stochastic, runs, real=False) if stochastic else None
    tested = _test_samples(runs, given_test, real)
    rng = np.random.default_rng(0)

    def apart(index: Index, *taken: Columns) -> Columns:
        rows = np.flatnonzero(index.usable)
        rows = rows[~Users.at(index, rows).among(*map(Users.of, taken))]
        return _plain(index.load(rng.permutation(rows)[:total]))

    largest = max(runs, key=lambda run: row_count(run.samples))
    if real is None and (unused := largest.folder / UNUSED_FILE).exists():
        real = Index(open_dataset(unused))
    all_real = None
    if real is not None and (room := total - row_count(largest.samples)) > 0:
        more = apart(real, tested, largest.samples)
        if row_count(more):
            chosen = rng.permutation(row_count(more))[:room]
            all_real = concatenate([_plain(largest.samples), take(more, chosen)])
    if all_real is None:
        note(
            "There is no arm `all real`: --data and --total give no more than the runs trained on."
        )
    synthetic = apart(others, tested) if others else None
    if others and synthetic and not row_count(synthetic):
        raise UserError(f"{others.dataset.name} has channels only at the test positions.")
    return RealData(runs[0].model.site, runs, tested, all_real, synthetic)


def _test_samples(runs: list[SiteRun], test: Index | None, real: Index | None) -> Columns:
    """Of --test; or else of the first run's test split; or else a share of --data."""
    if test is None and runs[0].held_out:
        test = Index(open_dataset(runs[0].folder / TEST_FILE))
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
    return index.load(np.random.default_rng(0).permutation(rows)[:MOST_TEST])


def _plain(samples: Columns) -> Columns:
    """Sources may differ in their labels, and in whether positions have a height."""
    return {"channels": samples["channels"], "positions": with_height(samples["positions"])}
