"""Runs that are compared: their models, the samples that they saw, and their one site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.data.arrays import open_arrays
from jchgen.data.dataset import Columns, Dataset, concatenate, row_count, take
from jchgen.data.geography import on_map
from jchgen.data.narrowband import at_subcarrier, carrier_index, mid_band, narrowband
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Index
from jchgen.data.sketches import Positions, Users
from jchgen.data.split import Rows
from jchgen.importers.opening import open_dataset
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site.evaluation import same_site
from jchgen.site.model import SiteModel
from jchgen.training.run_files import SEEN_FILE, SPLIT_FILE, TRAIN_FILE

PARTS = ("train", "validation")
COMPARISON = "The comparison"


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
    subcarrier: int | None = None
    """The one at which a wideband run is compared with what is narrowband."""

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
            users = map(_from_copy, (train, validation), copies)
        seen = dict(zip(PARTS, users, strict=True))
        return cls(folder, model, samples, train, seen, len(split["test"]))

    @property
    def name(self) -> str:
        return str(self.folder)

    @property
    def site(self) -> Site:
        return self.model.site if self.subcarrier is None else self.model.site.narrowband

    def narrowed(self) -> "SiteRun":
        if self.site.subcarriers_hz is None:
            return self
        copy = Dataset[Site].in_memory(self.name, self.site, self.samples)
        index = carrier_index(copy, COMPARISON)
        samples = concatenate(at_subcarrier(copy, index).blocks)
        seen = self.seen | {"train": _from_copy(self.train_positions, samples)}
        return replace(self, samples=samples, seen=seen, subcarrier=index)

    def stored(self, file: str) -> Dataset[Site]:
        """Its copy of a part of its data."""
        dataset = open_dataset(self.folder / file)
        return dataset if self.subcarrier is None else at_subcarrier(dataset, self.subcarrier)

    def sample(self, positions: Positions, **settings: Any) -> np.ndarray:
        """Channels of `site` in our antenna order, for served users at checked positions."""
        settings |= {"antenna_order": OUR_ORDER, "as_given": True, "served": True}
        if self.subcarrier is None:
            return self.model.sample(positions, **settings)
        settings["subcarriers_hz"] = np.take(
            self.model.site.subcarriers_hz or (), [self.subcarrier]
        )
        return self.model.sample(positions, **settings)[..., 0]

    def require_same_site(self, name: str, site: Site, samples: Columns, real: bool = True) -> None:
        """`samples` have one subcarrier. Unless `real`, they need not be like the run's."""
        same_site.require_same_settings(name, site, self.name, self.site)
        same_site.require_same_subcarriers(name, site, self.name, self.site)
        try:
            self.model.site_map.to_local(samples["positions"][:1])
        except UserError as error:
            raise UserError(f"{name} does not suit {self.name}. {error}") from None
        if real and row_count(samples):
            own = at_mid_band(self.site, self.samples)
            same_site.require_like_channels(name, samples, self.name, self.site.narrowband, own)


def at_mid_band(site: Site, samples: Columns) -> Columns:
    return samples | {"channels": mid_band(site, samples["channels"])}


def _from_copy(positions: Positions, copied: Columns) -> Users:
    """A row of which the run has no copy is known by its position, also if rounded to 1 cm."""
    users = Users.of(copied)
    if len(positions) == row_count(copied):
        return users
    return Users(np.concatenate([users.positions, positions, positions.round(2)]), users.sketches)


def load_runs(
    folders: Sequence[Path], *beside: Dataset[Site] | None, narrow: bool = False
) -> list[SiteRun]:
    """Of one site. All are narrowband if one is, if a dataset `beside` them is, or if `narrow`."""
    runs = [SiteRun.load(folder) for folder in folders]
    sites = [run.site for run in runs] + [each.of_kind(Site).info for each in beside if each]
    if narrow or not all(site.subcarriers_hz for site in sites):
        runs = [run.narrowed() for run in runs]
    for run in runs[1:]:
        some = take(run.samples, spread_rows(row_count(run.samples)))
        runs[0].require_same_site(run.name, run.site, at_mid_band(run.site, some))
    return runs


def checked_index(dataset: Dataset[Site], runs: Sequence[SiteRun], real: bool = True) -> Index:
    """Of a dataset that is of the runs' site, and at their scale."""
    dataset = on_map(dataset, runs[0].site.projection)
    if runs[0].site.subcarriers_hz is None:
        dataset = narrowband(dataset, COMPARISON)
    index = Index(dataset)
    rows = np.flatnonzero(index.usable)
    parts = index.by_block(rows[spread_rows(len(rows))]) or [(0, rows)]
    some = concatenate(at_mid_band(dataset.info, index.read(part)) for part in parts)
    for run in runs:
        run.require_same_site(dataset.name, dataset.info, some, real)
    return index


def spread_rows(count: int) -> slice:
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
