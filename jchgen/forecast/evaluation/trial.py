"""The histories at each SNR, the ways to forecast from them, and the score of one such way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Float

from jchgen.base.bootstrap import Scores
from jchgen.base.console import progress
from jchgen.data.dataset import Columns, concatenate, take
from jchgen.data.windows import FEWEST_MEASURED_FRAMES
from jchgen.forecast.evaluation import baselines, metrics
from jchgen.forecast.evaluation.alignment import aligned, turned_to_match, turns_steadily
from jchgen.forecast.evaluation.sequences import Sequences
from jchgen.forecast.findings import Findings
from jchgen.forecast.model import ForecastModel, History
from jchgen.forecast.noise import with_noise
from jchgen.training.run_files import PRETRAINED
from jchgen.training.scoring import (
    Name,
    Scored,
    groups_by,
    latency_ms,
)

CHUNK_VALUES = 2**21
MEANS_TRIED = 8
PROBED_CHUNKS = 4


class Forecast(NamedTuple):
    draws: Complex[np.ndarray, "n draws horizon antennas subcarriers"]
    best_guess: History


Predict = Callable[[float, slice], Forecast]
"""For these rows of the histories at this SNR."""


@dataclass(frozen=True, kw_only=True)
class Result(Scored):
    """Its cases are each SNR, and each group of sequences at it. So are its `rows`, in turn."""

    example: Complex[np.ndarray, "draws horizon"]
    """One coefficient of the first sequence, at the highest SNR."""
    example_truth: Complex[np.ndarray, " horizon"]


def case(snr_db: float) -> str:
    return f"{snr_db:g} dB"


class Trial:
    def __init__(
        self,
        test: Sequences,
        models: list[ForecastModel],
        snrs_db: Sequence[float],
        draws: int,
        seed: int,
        keys: Columns,
    ) -> None:
        self._test, self._draws, self._seed = test, draws, seed
        self._past, self._future = np.split(test.csi, [test.history], axis=1)
        self._horizon, self.snrs_db = self._future.shape[1], sorted(set(snrs_db))
        self._groups = {k: x for key in keys.items() for k, x in groups_by(*key).items()}
        known = self._past if self._past.any(axis=(1, 2, 3)).all() else test.csi
        energy = (abs(known).astype(np.float64) ** 2).sum(axis=(1, 2, 3))
        self._power = energy / np.count_nonzero(known, axis=(1, 2, 3))
        rows = max(CHUNK_VALUES // (draws * self._future[0].size), 1)
        self._chunks = [np.s_[at : at + rows] for at in range(0, len(self._past), rows)]
        most_measured = np.count_nonzero(test.csi[0], axis=0).argmax()
        self.shown: Any = np.s_[0, ..., *np.unravel_index(most_measured, test.csi.shape[2:])]
        self.recorded = self._is_raw(models) if test.link.recorded is None else test.link.recorded

    @cached_property
    def noisy(self) -> dict[float, History]:
        key = jax.random.key(self._seed)
        return {snr: np.asarray(with_noise(key, self._past, (snr, snr))) for snr in self.snrs_db}

    @cached_property
    def _times(self) -> Float[np.ndarray, "n frames"]:
        return self._test.times_in_frames()

    def score(self, names: Name, predict: Predict, timed: bool = True) -> Result:
        scores, by_row, count, units = {}, [], len(self._past), self._test.units
        with progress(names.key, len(self.snrs_db) * count) as bar:
            for number, snr in enumerate(self.snrs_db):
                parts = []
                for rows in self._chunks:
                    draws, guess = predict(snr, rows)
                    truth, link_snr = self._truth(rows, guess), 10 ** (snr / 10) / self._power[rows]
                    parts.append(metrics.per_frame(truth, draws, link_snr, guess, self.recorded))
                    if not rows.start:
                        example, example_truth = draws[self.shown], truth[self.shown]
                    bar.reach(number * count + rows.start + len(draws))
                by_row.append(metrics.by_row(each := concatenate(parts)))
                whole = Scores.of(partial(metrics.overall, each), units)
                scores[case(snr)] = whole.joined(metrics.summarise(each))
                for group, members in self._groups.items():
                    part = Scores.of(partial(metrics.overall, take(each, members)), units[members])
                    scores[f"{case(snr)}, {group}"] = part.joined({"sequences": int(members.sum())})
        return Result(
            names=names,
            scores=scores,
            rows=concatenate(by_row),
            latency_ms=latency_ms(lambda: predict(snr, np.s_[0:1])) if timed else None,
            example=example,
            example_truth=example_truth,
        )

    def by_file(self, forecasts: np.ndarray, _: float, rows: slice) -> Forecast:
        assert self._test.rows is not None
        draws = forecasts[self._test.rows[rows], :, : self._horizon]
        return Forecast(draws, draws.mean(axis=1, dtype=np.complex128))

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
        measured = self._past.any(axis=(2, 3)).sum(axis=1).min()
        if measured < FEWEST_MEASURED_FRAMES or turns_steadily(self._past):
            return False
        judge = next((model for model in models if model.family.takes_gaps), None)
        judge = judge or ForecastModel.load(PRETRAINED)
        probed = self._chunks[:: -(-len(self._chunks) // PROBED_CHUNKS)]
        unlocked = [self._ask(judge, self._past, rows)[1].unlocked for rows in probed]
        return bool(np.concatenate(unlocked).mean() > 0.5)

    def _truth(self, rows: slice, guess: History) -> History:
        future, subcarriers_hz = self._future[rows], self._test.link.subcarriers_hz
        return aligned(future, guess, subcarriers_hz, scored=True) if self.recorded else future
