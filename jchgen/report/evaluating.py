"""From what a user names to a report, for `jchgen evaluate` and for Python."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.base.bootstrap import Scores
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, Timing, as_positions
from jchgen.data.geography import in_metres
from jchgen.data.pipeline import Index
from jchgen.forecast.evaluation import baselines as forecast_baselines
from jchgen.importers.generated import Generated, one_per_row, row_key
from jchgen.inference.batching import whole
from jchgen.radio.antenna_order import to_order
from jchgen.report.page import Report
from jchgen.site.evaluation import sources
from jchgen.training.scoring import Name

USUAL_SNRS_DB = (0.0, 10.0, 20.0)

GroupBy = Iterable[str] | Mapping[str, Any]
"""Keys of the test data, or names with a value for each of its rows."""


@dataclass(frozen=True)
class Contest:
    task: str
    data: Dataset[Any] | None
    runs: Sequence[tuple[Name, Path]]
    generated: Sequence[tuple[Name, Generated]]
    train: Dataset[Any] | None = None
    group_by: GroupBy = ()

    def report(self, settings: dict[str, Any]) -> Report:
        """`settings` are those of the task's `evaluate`. None: the usual one."""
        scoring = importlib.import_module(f"jchgen.{self.task}.evaluation.scoring")
        settings = settings | {"draws": settings["draws"] or scoring.DEFAULT_DRAWS}
        more: dict[str, Any] = {"names": [x for x, _ in self.runs], "generated": self.generated}
        if self.task == "site":
            more["train"] = self.train
        else:
            settings["snrs_db"] = self._snrs_db(settings["snrs_db"])
        folders = [folder for _, folder in self.runs]
        scored = scoring.evaluate(folders, self.data, **settings, **more, keys=self._keys)
        layout = importlib.import_module(f"jchgen.report.{self.task}")
        report: Report = layout.make_report(scored, settings)
        return report.naming_unfinished(folders)

    def _snrs_db(self, given: Sequence[float] | None) -> Sequence[float]:
        if self.train is not None:
            raise UserError("--train does not apply: a forecast's baselines need no training.")
        if not self.generated:
            return given or USUAL_SNRS_DB
        if self.data is None:
            raise UserError("Give the sequences that the forecasts are of with --data.")
        if not given:
            note("The baselines get histories at 20 dB SNR. If yours had another, give --snr-db.")
        elif len(given) > 1:
            raise UserError("With --generated, give one --snr-db: that of the histories it had.")
        return given or USUAL_SNRS_DB[-1:]

    def _keys(self, data: Dataset[Any]) -> Columns:
        if isinstance(self.group_by, Mapping):
            return {key: one_per_row(key, values, data) for key, values in self.group_by.items()}
        return {key: row_key(data, key) for key in self.group_by}


def task_of(data: Dataset[Any]) -> str:
    return "forecast" if isinstance(data.info, Timing) else "site"


def scores_of(truth: Dataset[Any], draws: Generated, snr_db: float) -> Scores:
    scoring = importlib.import_module(f"jchgen.{task_of(truth)}.evaluation.scoring")
    scores: Scores = scoring.scores_of(truth, draws, *[snr_db] * (task_of(truth) == "forecast"))
    return scores


def baseline_outputs(
    data: Dataset[Any], positions: Any, horizon: int, draws: int, seed: int
) -> dict[str, np.ndarray]:
    """With an axis of draws, in the antenna order of `data`."""
    draws, seed = whole("draws", draws, 1), whole("seed", seed, 0)
    if task_of(data) == "forecast":
        if positions is not None:
            raise UserError(f"{data.name} holds CSI sequences, so positions do not apply.")
        return forecast_baselines.outputs(data, whole("horizon", horizon, 1), draws, seed)
    if positions is None:
        raise UserError("Give the positions at which the baselines are to make channels.")
    site, index = data.info, Index(data)
    where = in_metres(site.projection, as_positions("positions", positions))
    made = sources.baselines(site, index.load(np.flatnonzero(index.usable)), where.shape[1], seed)
    return {k: to_order(site, x.generate(where, draws, 0), site.antenna_order) for k, x in made}
