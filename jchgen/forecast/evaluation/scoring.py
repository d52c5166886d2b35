"""Score predictors and the baselines on the same noisy histories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Float

from jchgen.base.console import note, progress
from jchgen.data.dataset import Dataset, Timing, concatenate
from jchgen.forecast.evaluation import baselines, metrics
from jchgen.forecast.evaluation.alignment import aligned, turned_to_match, turns_steadily
from jchgen.forecast.evaluation.sequences import Sequences, unseen_sequences
from jchgen.forecast.findings import Findings
from jchgen.forecast.model import ForecastModel, History
from jchgen.forecast.noise import with_noise
from jchgen.training.run_files import PRETRAINED, locate
from jchgen.training.scoring import latency_ms, variants

DEFAULT_DRAWS = 30
CHUNK_VALUES = 2**21
MEANS_TRIED = 8
PROBED_CHUNKS = 4


class Forecast(NamedTuple):
    draws: Complex[np.ndarray, "n draws horizon antennas subcarriers"]
    best_guess: History


Predict = Callable[[float, slice], Forecast]
"""For these rows of the histories at this SNR."""


@dataclass(frozen=True)
class Result:
    name: str
    scores: dict[float, dict[str, Any]]
    """By the input's SNR in dB."""
    example: Complex[np.ndarray, "draws horizon"]
    """One coefficient of the first sequence, at the highest SNR."""
    example_truth: Complex[np.ndarray, " horizon"]
    errors: dict[float, Float[np.ndarray, " sequences"]]
    """Squared, by SNR."""
    latency_ms: float
    """Of all draws of one sequence."""


@dataclass(frozen=True)
class Evaluation:
    sequences: int
    recorded: bool
    """Whether the scores are up to each frame's phase and timing."""
    example_history: Complex[np.ndarray, " history"]
    runs: list[Result]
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
) -> Evaluation:
    """Score on `data`; or else on the first run's test split, or on fresh simulated sequences."""
    models = {run: ForecastModel.load(locate(run)) for run in runs}
    ways = variants({run: model.takes_steps for run, model in models.items()}, steps)
    test = unseen_sequences({locate(x): m for x, m in models.items()}, data, history, horizon)
    for run, model in models.items():
        model.usable(f"The test data of {run}", test.csi[:, : test.history])
        model.settings(draws, test.csi.shape[1] - test.history)
    trial = _Trial(test, list(models.values()), snrs_db, draws, seed)

    results = []
    for run, model in models.items():
        for name, count in ways[run]:
            too_fast: set[int] = set()
            results.append(trial.score(name, partial(trial.by_model, model, count, too_fast)))
            if too_fast:
                note(f"{len(too_fast):,} sequences are beyond the Doppler band of {run}.")
    lengths = {snr: trial.best_mean(snr) for snr in trial.noisy}
    simple: dict[str, Predict] = {
        "hold": partial(trial.by_rule, baselines.hold),
        "mean": lambda snr, rows: trial.by_mean(lengths[snr], snr, rows),
        "autoregressive": partial(trial.by_rule, baselines.autoregressive),
        "wiener": trial.by_wiener,
    }
    references = {name: trial.score(name, predict) for name, predict in simple.items()}
    for snr, frames in lengths.items():
        references["mean"].scores[snr]["frames"] = frames
    example = trial.steady(max(trial.noisy), np.s_[:1])[trial.shown]
    return Evaluation(len(test.csi), trial.recorded, example, results, list(references.values()))


class _Trial:
    """The histories at each SNR, the ways to forecast from them, and the score of one such way."""

    def __init__(
        self,
        test: Sequences,
        models: list[ForecastModel],
        snrs_db: Sequence[float],
        draws: int,
        seed: int,
    ) -> None:
        self._test, self._draws, self._seed = test, draws, seed
        self._past, self._future = np.split(test.csi, [test.history], axis=1)
        self._horizon, self._times = self._future.shape[1], test.times_in_frames()
        self.noisy = {
            snr: np.asarray(with_noise(jax.random.key(seed), self._past, (snr, snr)))
            for snr in sorted(snrs_db)
        }
        energy = (abs(self._past).astype(np.float64) ** 2).sum(axis=(1, 2, 3))
        self._power = energy / np.count_nonzero(self._past, axis=(1, 2, 3))
        rows = max(CHUNK_VALUES // (draws * self._future[0].size), 1)
        self._chunks = [np.s_[at : at + rows] for at in range(0, len(self._past), rows)]
        most_measured = np.count_nonzero(test.csi[0], axis=0).argmax()
        self.shown: Any = np.s_[0, ..., *np.unravel_index(most_measured, test.csi.shape[2:])]
        self.recorded = self._is_raw(models) if test.link.recorded is None else test.link.recorded

    def score(self, name: str, predict: Predict) -> Result:
        scores, errors, count = {}, {}, len(self._past)
        with progress(name, len(self.noisy) * count) as bar:
            for number, snr in enumerate(self.noisy):
                parts = []
                for rows in self._chunks:
                    draws, guess = predict(snr, rows)
                    truth, link_snr = self._truth(rows, guess), 10 ** (snr / 10) / self._power[rows]
                    parts.append(metrics.per_frame(truth, draws, link_snr, guess))
                    if not rows.start:
                        examples = draws[self.shown], truth[self.shown]
                    bar.reach(number * count + rows.start + len(draws))
                joined = concatenate(parts)
                scores[snr], errors[snr] = metrics.summarise(joined), joined["error"].mean(axis=1)
        return Result(name, scores, *examples, errors, latency_ms(lambda: predict(snr, np.s_[0:1])))

    def steady(self, snr: float, rows: slice) -> History:
        """The histories as the baselines get them."""
        history = self.noisy[snr][rows]
        return (
            turned_to_match(history, self._test.link.subcarriers_hz) if self.recorded else history
        )

    def by_model(
        self, model: ForecastModel, steps: int | None, too_fast: set[int], snr: float, rows: slice
    ) -> Forecast:
        draws, found = self._ask(model, self.noisy[snr], rows, steps)
        too_fast.update(rows.start + np.flatnonzero(found.too_fast))
        return Forecast(draws, draws.mean(axis=1, dtype=np.complex128))

    def by_rule(self, rule: Callable[[History, int], History], snr: float, rows: slice) -> Forecast:
        guess = rule(self.steady(snr, rows), self._horizon)
        return Forecast(guess[:, None], guess)

    def by_mean(self, frames: int, snr: float, rows: slice) -> Forecast:
        return self.by_rule(partial(baselines.mean, frames=frames), snr, rows)

    def by_wiener(self, snr: float, rows: slice) -> Forecast:
        draws, guesses = [], []
        posteriors = baselines.posteriors(self.steady(snr, rows), self._times[rows])
        for row, posterior in enumerate(posteriors, rows.start):
            rng = np.random.default_rng((self._seed, row))
            draws.append(posterior.draws(rng, self._draws, self._power[row] * 10 ** (-snr / 10)))
            guesses.append(posterior.best_guess())
        return Forecast(np.array(draws), np.array(guesses))

    def best_mean(self, snr: float) -> int:
        """How many frames to average, chosen with hindsight."""
        lengths = np.unique(np.geomspace(2, self._test.history, MEANS_TRIED).round().astype(int))
        errors = np.zeros(len(lengths))
        for rows in self._chunks:
            history = self.steady(snr, rows)
            for number, frames in enumerate(lengths):
                guess = baselines.mean(history, self._horizon, frames)
                truth = self._truth(rows, guess)
                errors[number] += (abs(guess - truth).astype(float)[truth != 0] ** 2).sum()
        return int(lengths[errors.argmin()])

    def _ask(
        self, model: ForecastModel, histories: History, rows: slice, steps: int | None = None
    ) -> tuple[Complex[np.ndarray, "n draws horizon antennas subcarriers"], Findings]:
        recent, times_s = model.usable("The test data", histories[rows]), self._test.times_s
        if times_s is not None:
            times_s = times_s[rows, self._test.history - recent.shape[1] :]
        settings = self._draws, self._horizon, steps, self._seed, rows.start
        return model.predict_and_flag(recent, *settings, link=self._test.link, times_s=times_s)

    def _is_raw(self, models: list[ForecastModel]) -> bool:
        """Only a predictor for any receiver can tell random phases from a fast channel."""
        if turns_steadily(self._past):
            return False
        judge = next((model for model in models if model.family.takes_gaps), None)
        judge = judge or ForecastModel.load(PRETRAINED)
        probed = self._chunks[:: -(-len(self._chunks) // PROBED_CHUNKS)]
        unlocked = [self._ask(judge, self._past, rows)[1].unlocked for rows in probed]
        return bool(np.concatenate(unlocked).mean() > 0.5)

    def _truth(self, rows: slice, guess: History) -> History:
        future = self._future[rows]
        return aligned(future, guess, self._test.link.subcarriers_hz) if self.recorded else future
