"""Runs that are compared: their models, the samples that they saw, and their one site."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.data.arrays import open_arrays
from jchgen.data.dataset import Columns, Dataset, concatenate, row_count, take
from jchgen.data.narrowband import narrowband
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Index
from jchgen.data.sketches import Positions, Users
from jchgen.data.split import Rows
from jchgen.importers.opening import open_dataset
from jchgen.radio.panels import Site
from jchgen.site.evaluation import same_site
from jchgen.site.model import SiteModel
from jchgen.training.run_files import SEEN_FILE, SPLIT_FILE, TRAIN_FILE

PARTS = ("train", "validation")


@dataclass(frozen=True)
class SiteRun:
    folder: Path
    model: SiteModel
    samples: Columns
    """Its copy of its training rows."""
    train_positions: Positions
    seen: dict[str, Users]
    """For each of `PARTS`."""
    held_out: int

    @classmethod
    def load(cls, folder: Path) -> "SiteRun":
        model = SiteModel.load(folder)
        split = read_arrays(folder / SPLIT_FILE, ["train_positions", "test"])
        # Format 1 has no record of them.
        stored = open_arrays(folder / SPLIT_FILE).get("validation_positions")
        train = split["train_positions"]
        validation = stored.whole() if stored else train[:0]
        samples = concatenate(open_dataset(folder / TRAIN_FILE).blocks)
        if (folder / SEEN_FILE).exists():
            users = map(Users, (train, validation), read_arrays(folder / SEEN_FILE, PARTS).values())
        else:
            copies = samples, take(samples, np.s_[:0])
            users = map(_before_format_4, (train, validation), copies)
        seen = dict(zip(PARTS, users, strict=True))
        return cls(folder, model, samples, train, seen, len(split["test"]))

    @property
    def name(self) -> str:
        return str(self.folder)

    def require_same_site(self, name: str, site: Site, samples: Columns, real: bool = True) -> None:
        """Channels that are not `real` come from a statistical model, and need not be alike."""
        same_site.require_same_settings(name, site, self.name, self.model.site)
        try:
            self.model.site_map.to_local(samples["positions"][:1])
        except UserError as error:
            raise UserError(f"{name} does not suit {self.name}. {error}") from None
        if real and row_count(samples):
            same_site.require_like_channels(name, samples, self.name, self.model.site, self.samples)


def _before_format_4(positions: Positions, copied: Columns) -> Users:
    """A row of which the run has no copy is known by its position, also if rounded to 1 cm."""
    users = Users.of(copied)
    if len(positions) == row_count(copied):
        return users
    return Users(np.concatenate([users.positions, positions, positions.round(2)]), users.sketches)


def load_runs(folders: Sequence[Path]) -> list[SiteRun]:
    """Of one site."""
    runs = [SiteRun.load(folder) for folder in folders]
    for run in runs[1:]:
        some = take(run.samples, _spread(row_count(run.samples)))
        runs[0].require_same_site(run.name, run.model.site, some)
    return runs


def checked_index(dataset: Dataset[Site], runs: Sequence[SiteRun], real: bool = True) -> Index:
    """Of a dataset that is of the runs' site, and at their scale."""
    index = Index(narrowband(dataset.of_kind(Site), runs[0].name))
    rows = np.flatnonzero(index.usable)
    some = index.load(rows[_spread(len(rows))])
    for run in runs:
        run.require_same_site(dataset.name, index.dataset.info, some, real)
    return index


def _spread(count: int) -> slice:
    return np.s_[:: count // same_site.MOST_ROWS + 1]


def by_training_set(runs: Sequence[SiteRun]) -> list[list[SiteRun]]:
    groups: dict[str, list[SiteRun]] = {}
    for run in sorted(runs, key=lambda run: len(run.train_positions)):
        groups.setdefault(fingerprint([run.samples["channels"]]), []).append(run)
    return list(groups.values())


def unseen_rows(index: Index, runs: Sequence[SiteRun], parts: Sequence[str] = PARTS) -> Rows:
    """Users with a path, whose position and channel are in none of those parts of any run."""
    rows = np.flatnonzero(index.usable)
    seen = Users.at(index, rows).among(*(run.seen[part] for run in runs for part in parts))
    if seen.any():
        note(f"Left out {seen.sum():,} samples of {index.dataset.name} that a run has seen.")
    return rows[~seen]
