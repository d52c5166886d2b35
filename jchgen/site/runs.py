"""Runs that are compared: their models, the samples that they saw, and their one site."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.data.arrays import open_arrays
from jchgen.data.dataset import Columns, concatenate
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Index
from jchgen.data.split import Rows, is_among
from jchgen.importers.opening import open_dataset
from jchgen.radio.panels import Site
from jchgen.site.model import SiteModel
from jchgen.training.run_files import SPLIT_FILE, TRAIN_FILE

Positions = Float[np.ndarray, "n coordinates"]


@dataclass(frozen=True)
class SiteRun:
    folder: Path
    model: SiteModel
    samples: Columns
    """Its copy of its training rows."""
    train_positions: Positions
    validation_positions: Positions
    held_out: int

    @classmethod
    def load(cls, folder: Path) -> "SiteRun":
        model = SiteModel.load(folder)
        split = read_arrays(folder / SPLIT_FILE, ["train_positions", "test"])
        # Format 1 has no record of them.
        stored = open_arrays(folder / SPLIT_FILE).get("validation_positions")
        validation = stored.whole() if stored else split["train_positions"][:0]
        samples = concatenate(open_dataset(folder / TRAIN_FILE).blocks)
        return cls(folder, model, samples, split["train_positions"], validation, len(split["test"]))

    @property
    def name(self) -> str:
        return str(self.folder)

    def require_same_site(self, name: str, site: Site, positions: Positions) -> None:
        for key in ("bs_panel", "ue_panel", "bs_position", "carrier_hz"):
            ours, theirs = getattr(self.model.site, key), getattr(site, key)
            if ours is None or theirs is None or ours == theirs:
                continue
            # Either may have been rounded to float32, with coordinates in the millions.
            slack = 1e-6 * ours if key == "carrier_hz" else 0.5
            if key.endswith("panel") or not np.allclose(ours, theirs, rtol=0, atol=slack):
                raise UserError(
                    f"{name} is of another site: {key} is {theirs}, in {self.name} {ours}."
                )
        try:
            self.model.site_map.to_local(positions[:1])
        except UserError as error:
            raise UserError(f"{name} does not suit {self.name}. {error}") from None


def load_runs(folders: Sequence[Path]) -> list[SiteRun]:
    runs = [SiteRun.load(folder) for folder in folders]
    for run in runs[1:]:
        runs[0].require_same_site(run.name, run.model.site, run.train_positions)
        a, b = (each.train_positions[:, :2] for each in (runs[0], run))
        unplaced = None in (runs[0].model.site.bs_position, run.model.site.bs_position)
        if unplaced and ((a.min(0) > b.max(0)) | (b.min(0) > a.max(0))).any():
            raise UserError(
                f"{run.name} is of another site than {runs[0].name}: no area is shared."
            )
    return runs


def by_training_set(runs: Sequence[SiteRun]) -> list[list[SiteRun]]:
    groups: dict[str, list[SiteRun]] = {}
    for run in sorted(runs, key=lambda run: len(run.train_positions)):
        groups.setdefault(fingerprint([run.samples["channels"]]), []).append(run)
    return list(groups.values())


def unseen_rows(index: Index, runs: Sequence[SiteRun], validation: bool = False) -> Rows:
    """Users with a path, where no run trained or, with `validation`, was validated."""
    known = [run.train_positions for run in runs]
    known += [run.validation_positions for run in runs if validation]
    seen = is_among(index.positions, known)
    if seen.any():
        note(f"Left out {seen.sum():,} samples of {index.dataset.name} that a run has seen.")
    return np.flatnonzero(index.usable & ~seen)
