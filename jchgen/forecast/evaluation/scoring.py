"""Score predictors and the baselines on the same noisy histories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Complex

from jchgen.base.bootstrap import Scores
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, Timing, take
from jchgen.data.windows import FEWEST_MEASURED_FRAMES
from jchgen.forecast.evaluation import baselines
from jchgen.forecast.evaluation.sequences import Sequences, unseen_sequences
from jchgen.forecast.evaluation.trial import Predict, Result, Trial, case
from jchgen.forecast.model import ForecastModel
from jchgen.importers.generated import Generated
from jchgen.training.run_files import locate
from jchgen.training.scoring import (
    Name,
    names_of,
    variants,
    with_methods,
)

DEFAULT_DRAWS = 30


@dataclass(frozen=True)
class Evaluation:
    test: Sequences
    keys: Columns
    """Of each sequence, to group them by."""
    snrs_db: list[float]
    recorded: bool
    """Whether the scores are up to each frame's phase and timing."""
    example_history: Complex[np.ndarray, " history"]
    runs: list[Result]
    """Generated files too."""
    baselines: list[Result]


def evaluate(
    runs: Sequence[Path],
    data: Dataset[Timing] | None,
    *,
    snrs_db: Sequence[float],
    draws: int,
    steps: Sequence[int],
    seed: int,
    history: int | None = None,
    horizon: int | None = None,
    names: Sequence[Name] = (),
    generated: Sequence[tuple[Name, Generated]] = (),
    keys: Callable[[Dataset[Any]], Columns] = lambda data: {},
) -> Evaluation:
    """Score on `data`; or else on the first run's test split, or on fresh simulated sequences."""
    models = {run: ForecastModel.load(locate(run)) for run in runs}
    named = with_methods(names or names_of(runs, ()), list(models.values()))
    ways = variants([model.takes_steps for model in models.values()], steps)
    stored = []
    if generated:
        assert data is not None
        stored = [file.forecasts(data.of_kind(Timing)) for _, file in generated]
        horizon = horizon or min(x.shape[2] for x in stored)
        for (_, file), forecasts in zip(generated, stored, strict=True):
            marked = _marked(data, file.name, forecasts.shape[2], history, FEWEST_MEASURED_FRAMES)
            if forecasts.shape[2] != horizon and not (history or data.info.past):
                raise UserError(
                    f"{file.name} has {forecasts.shape[2]} frames, and the horizon is {horizon}. "
                    "Say with --history after how many frames the forecasts begin."
                )
            if forecasts.shape[2] < horizon:
                raise UserError(f"{file.name} has {forecasts.shape[2]} frames, not {horizon}.")
        data, history = marked, history or marked.info.past
    located = {locate(run): model for run, model in models.items()}
    test = unseen_sequences(located, data, history, horizon, in_place=bool(generated))
    for run, model in models.items():
        model.usable(f"The test data of {run}", test.csi[:, : test.history])
        model.settings(draws, test.csi.shape[1] - test.history)
    own = Dataset[Timing].in_memory("The simulated data", test.link, {"csi": test.csi})
    by_key = keys(own) if test.rows is None else take(keys(test.source or own), test.rows)
    trial = Trial(test, list(models.values()), snrs_db, draws, seed, by_key)

    results = []
    for (run, model), name, counts in zip(models.items(), named, ways, strict=True):
        for count in counts:
            too_fast: set[int] = set()
            predict = partial(trial.by_model, model, count, too_fast)
            results.append(trial.score(name.with_steps(count, len(counts) > 1), predict))
            if too_fast:
                note(f"{len(too_fast):,} sequences are beyond the Doppler band of {run}.")
    for (name, _), forecasts in zip(generated, stored, strict=True):
        results.append(trial.score(name, partial(trial.by_file, forecasts), timed=False))
    lengths = {snr: trial.best_mean(snr) for snr in trial.snrs_db}
    simple: dict[str, Predict] = {
        "hold": partial(trial.by_rule, baselines.hold),
        "mean": lambda snr, rows: trial.by_mean(lengths[snr], snr, rows),
        "autoregressive": partial(trial.by_rule, baselines.autoregressive),
        "wiener": trial.by_wiener,
    }
    references = {name: trial.score(Name.plain(name), way) for name, way in simple.items()}
    for snr, frames in lengths.items():
        references["mean"].scores[case(snr)]["frames"] = frames
    example = trial.steady(trial.snrs_db[-1], np.s_[:1])[trial.shown]
    return Evaluation(
        test, by_key, trial.snrs_db, trial.recorded, example, results, list(references.values())
    )


def scores_of(data: Dataset[Timing], generated: Generated, snr_db: float) -> Scores:
    """Of the frames after the key `past`, or else of the last ones."""
    forecasts = generated.forecasts(data)
    past = _marked(data, generated.name, forecasts.shape[2], None, 0).info.past or 0
    csi = data.column("csi")[:, : past + forecasts.shape[2]]
    if not len(rows := np.flatnonzero(csi[:, past:].any(axis=(1, 2, 3)))):
        raise UserError(f"In {data.name}, all frames that are forecast are zeros.")
    test = Sequences(data.info, past, csi[rows], rows=rows)
    trial = Trial(test, [], [snr_db], forecasts.shape[1], 0, {})
    result = trial.score(Name.plain("scoring"), partial(trial.by_file, forecasts), timed=False)
    scores = result.scores[case(snr_db)]
    return scores.only({name: name for name, x in scores.items() if not isinstance(x, dict)})


def _marked(
    data: Dataset[Timing], name: str, horizon: int, history: int | None, fewest: int
) -> Dataset[Timing]:
    """With the `past` after which a forecast of that many frames begins."""
    frames = data.blocks[0]["csi"].shape[1]
    past = data.info.past or history or frames - horizon
    if past < fewest or past + horizon > frames:
        raise UserError(
            f"{name} forecasts {horizon} frames, and {data.name} has {frames} for those and "
            f"{max(past, fewest)} of history."
        )
    return replace(data, info=replace(data.info, past=past))
