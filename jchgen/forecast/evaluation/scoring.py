"""Score predictors and both baselines on the same noisy histories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Complex, Float

from jchgen.base.console import note, progress
from jchgen.base.errors import UserError
from jchgen.data.dataset import Dataset, Timing, concatenate
from jchgen.data.npz import read_arrays
from jchgen.data.windows import Windows, frame_sketches
from jchgen.forecast.evaluation import baselines, metrics
from jchgen.forecast.model import ForecastModel, History
from jchgen.forecast.noise import with_noise
from jchgen.importers.opening import open_dataset
from jchgen.training.run_files import SEEN_FILE, SPLIT_FILE, TEST_FILE, locate
from jchgen.training.run_folder import read_header
from jchgen.training.scoring import latency_ms, variants

DEFAULT_DRAWS = 30
MOST_TEST_VALUES = 2**25
MADE_TEST_SEQUENCES = 100
CHUNK_VALUES = 2**21

Predict = Callable[[History, int], np.ndarray]
"""From histories, and the row number of the first, to draws."""


@dataclass(frozen=True)
class Result:
    name: str
    scores: dict[float, dict[str, Any]]
    """By the input's SNR in dB."""
    example: Complex[np.ndarray, "draws horizon"]
    """The first coefficient of the first sequence, at the highest SNR."""
    errors: dict[float, Float[np.ndarray, " sequences"]]
    """Squared, by SNR."""
    latency_ms: float
    """Of all draws of one sequence."""


@dataclass(frozen=True)
class Evaluation:
    sequences: int
    example_history: Complex[np.ndarray, " history"]
    example_truth: Complex[np.ndarray, " frames"]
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
) -> Evaluation:
    """Score on `data`; or else on the first run's test split, or on fresh simulated sequences."""
    folders = [locate(run) for run in runs]
    models = [ForecastModel.load(folder) for folder in folders]
    ways = variants({run: m.takes_steps for run, m in zip(runs, models, strict=True)}, steps)
    history = max(model.config.history for model in models)
    horizon = min(model.config.horizon for model in models)
    sequences = _test_sequences(folders, models[0], data, history + horizon)
    past, future = np.split(sequences, [history], axis=1)
    for run, model in zip(runs, models, strict=True):
        model.usable(f"The test data of {run}", past[:1])
    noisy = {
        snr: np.asarray(with_noise(jax.random.key(seed), past, (snr, snr)))
        for snr in sorted(snrs_db)
    }
    power = (abs(past.astype(np.complex128)) ** 2).mean(axis=(1, 2, 3))
    rows = max(CHUNK_VALUES // (draws * future[0].size), 1)

    def score(name: str, predict: Predict) -> Result:
        scores, errors = {}, {}
        with progress(name, len(noisy) * len(past)) as bar:
            for number, (snr, histories) in enumerate(noisy.items()):
                parts = []
                for first in range(0, len(past), rows):
                    chunk = np.s_[first : first + rows]
                    drawn = predict(histories[chunk], first)
                    parts.append(
                        metrics.per_frame(future[chunk], drawn, 10 ** (snr / 10) / power[chunk])
                    )
                    if first == 0:
                        example = drawn[0, :, :, 0, 0]
                    bar.reach(number * len(past) + first + len(drawn))
                joined = concatenate(parts)
                scores[snr], errors[snr] = metrics.summarise(joined), joined["error"].mean(axis=1)
        return Result(name, scores, example, errors, latency_ms(lambda: predict(histories[:1], 0)))

    results = []
    for run, model in zip(runs, models, strict=True):
        for name, count in ways[run]:
            too_fast: set[int] = set()
            results.append(
                score(name, partial(_draws, model, draws, horizon, count, seed, too_fast))
            )
            if too_fast:
                note(f"{len(too_fast):,} sequences are beyond the Doppler band of {run}.")
    simple = {"hold": baselines.hold, "wiener": baselines.wiener}
    references = [score(name, partial(_one_draw, rule, horizon)) for name, rule in simple.items()]
    example_history = noisy[max(noisy)][0, :, 0, 0]
    return Evaluation(len(past), example_history, sequences[0, :, 0, 0], results, references)


def _draws(
    model: ForecastModel,
    draws: int,
    horizon: int,
    steps: int | None,
    seed: int,
    too_fast: set[int],
    history: History,
    first: int,
) -> np.ndarray:
    recent = history[:, -model.config.history :]
    future, flagged = model.predict_and_flag(recent, draws, horizon, steps, seed, first)
    too_fast.update(first + np.flatnonzero(flagged))
    return future


def _one_draw(
    rule: Callable[[History, int], History], horizon: int, history: History, _: int
) -> np.ndarray:
    return rule(history, horizon)[:, None]


def _test_sequences(
    folders: list[Path], first_model: ForecastModel, data: Dataset[Timing] | None, frames: int
) -> History:
    trained_on = [read_header(folder).data.get("fingerprint") for folder in folders]
    if data is None and trained_on[0] is None:
        return first_model.config.synthetic.held_out("test", MADE_TEST_SEQUENCES, frames)
    windows = _held_out(folders, trained_on, 0, frames) if data is None else Windows(data, frames)
    source = trained_on[0] if data is None else windows.fingerprint
    if data is not None and source in trained_on:
        number = trained_on.index(source)
        note(f"{folders[number]} trained on {data.name}, so only its test split is scored.")
        windows = _held_out(folders, trained_on, number, frames)

    index = windows.index
    rows = np.flatnonzero(windows.usable)
    if not len(rows):
        raise UserError(f"Every window of {index.dataset.name} has a frame of zeros.")
    for folder, fingerprint in zip(folders, trained_on, strict=True):
        seen = _seen(folder, windows, fingerprint not in (None, source))[rows]
        if seen.all():
            raise UserError(
                f"Every window of {index.dataset.name} has frames that {folder} trained on or was "
                "validated on. Give other sequences with --data."
            )
        if seen.any():
            note(f"Left out {seen.sum():,} windows of {index.dataset.name} that {folder} has seen.")
        rows = rows[~seen]
    if len(rows) > (most := max(MOST_TEST_VALUES // np.prod(index.row_shape), 1)):
        note(f"Scoring a random {most:,} of {len(rows):,} windows.")
        rows = np.random.default_rng(0).choice(rows, most, replace=False)
    return index.load(rows)["csi"]


def _seen(run: Path, windows: Windows, of_other_data: bool) -> Bool[np.ndarray, " windows"]:
    if (run / SEEN_FILE).exists():
        known = read_arrays(run / SEEN_FILE, ["frames"])["frames"]
        return windows.known_pairs(known).sum(axis=1) > 0
    if of_other_data:
        # Before format 4 a run kept only its test split. Data that holds some of that is its own.
        test = frame_sketches(read_arrays(run / TEST_FILE, ["csi"])["csi"]).reshape(-1, 8)
        if (held_out := windows.known_pairs(test)).any():
            return (~held_out).sum(axis=1) > 0
        note(
            f"{run} is from an earlier jchgen, and cannot tell whether it trained on these "
            "sequences. Run its `jchgen train` command again, which only adds that record."
        )
    return np.zeros(len(windows.index.usable), bool)


def _held_out(
    folders: list[Path], trained_on: list[str | None], source: int, frames: int
) -> Windows:
    """The test split of one run, if it is that of every run that trained on the same data."""
    tests = [
        read_arrays(folder / SPLIT_FILE, ["test"])["test"]
        for folder, data in zip(folders, trained_on, strict=True)
        if data == trained_on[source]
    ]
    if not tests[0].size:
        raise UserError(f"{folders[source]} held out no sequences. Give other ones with --data.")
    if any(set(test) != set(tests[0]) for test in tests):
        raise UserError("These runs split one dataset differently. Give new sequences with --data.")
    return Windows(open_dataset(folders[source] / TEST_FILE), frames)
