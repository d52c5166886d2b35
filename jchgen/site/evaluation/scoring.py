"""Score runs and their baselines on the same held-out channels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jchgen.base.console import note, progress
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, concatenate, cut, row_count, take
from jchgen.data.narrowband import mid_band
from jchgen.data.pipeline import Index
from jchgen.data.split import Rows
from jchgen.radio.noise import noise_shares, with_noise
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site.evaluation import delays, metrics, novelty, tracks
from jchgen.site.evaluation.baselines import Neighbours
from jchgen.site.runs import SiteRun, by_training_set, checked_index, load_runs, unseen_rows
from jchgen.training.run_files import TEST_FILE
from jchgen.training.scoring import latency_ms, variants

DEFAULT_DRAWS = 16
MOST_TEST_ROWS = 100_000
MOST_TEST_BYTES = 2**30

Generate = Callable[[np.ndarray, int, int], np.ndarray]
"""From positions, a number of draws and the row number of the first, to [n, draws, ue, bs, ...]."""


class Source(NamedTuple):
    """What is scored: a run, or a baseline."""

    generate: Generate
    along_tracks: Generate
    """Makes draws that are consistent in space, if it can."""
    best_guess: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Result:
    name: str
    train_size: int
    group: int
    """Results of one group come from the same training samples."""
    scores: dict[str, dict[str, float]]
    """For "all" users, and for "los" and "nlos" where the data tells them apart."""
    per_position: Columns
    """Means over the draws, and the `profile` and perhaps `delay_profile` of the first."""
    ranks: Float[np.ndarray, " channels"]
    distances: Float[np.ndarray, " some"]
    """To the nearest training channel."""
    latency_ms: float
    along_tracks: tracks.Correlations | None


@dataclass(frozen=True)
class Evaluation:
    site: Site
    test: Columns
    true: Columns
    """The `metrics.traits` of the test channels."""
    left_out: int
    """Rows of the data that some run trained on."""
    real_distances: list[Float[np.ndarray, " some"]]
    """For each group."""
    runs: list[Result]
    baselines: list[Result]
    tracks: tracks.Tracks | None
    """If the test users are walks."""


def evaluate(
    folders: Sequence[Path],
    data: Dataset[Site] | None,
    *,
    draws: int,
    steps: Sequence[int],
    seed: int,
) -> Evaluation:
    """Score on `data`, or else on the first run's test split."""
    runs = load_runs(folders, data)
    ways = variants({run.folder: run.model.takes_steps for run in runs}, steps)
    if data is None and not runs[0].held_out:
        raise UserError(f"{folders[0]} held out no samples. Give test channels with --data.")
    index = checked_index(data, runs) if data else Index(runs[0].stored(TEST_FILE))
    data, rows = index.dataset, unseen_rows(index, runs, ["train"])
    left_out = int(index.usable.sum()) - len(rows)
    if not len(rows):
        raise UserError(
            f"{data.name} has no channel that is new to these runs: each is zero, or has the "
            "position or the content of a training sample. Give other users with --data."
        )
    test, walks = _test_users(index, rows)
    if (noise := noise_shares(data.info, test["channels"])).any():
        note("The test users have noise. Each draw gets as much as its user before it is scored.")
        test["noise"] = noise
    for run in runs:
        if (copied := row_count(run.samples)) < len(run.train_positions):
            note(f"The baselines copy from the {copied:,} training users that {run.name} keeps.")
        if (far := run.model.is_far(test["positions"])).mean() > 0.5:
            note(f"{far.sum():,} of {len(far):,} test users are far from those of {run.name}.")

    results, baselines, real_distances = [], [], []
    groups = by_training_set(runs)
    for number, group in enumerate(groups):
        scorer = _Scorer(data.info, test, walks, draws, group[0], number)
        real_distances.append(scorer.real_distances)
        for run in group:
            for name, count in ways[run.folder]:
                results.append(scorer.score(name, _of_run(run, count, seed)))
        for kind, source in _baselines(group[0], test["positions"].shape[1], seed):
            name = f"{kind} (samples of {group[0].name})" if len(groups) > 1 else kind
            baselines.append(scorer.score(name, source))
    true = metrics.traits(data.info, test["channels"])
    return Evaluation(data.info, test, true, left_out, real_distances, results, baselines, walks)


def _test_users(index: Index, rows: Rows) -> tuple[Columns, tracks.Tracks | None]:
    """Of `rows`, as many as fit. If the data is walks, they are kept or left out whole."""
    lags = tracks.find_lags(index.positions, index.dataset.info.carrier_hz)
    if lags is not None:
        walks = np.arange(len(index.usable)).reshape(-1, len(lags))
        walks = walks[np.isin(walks, rows).all(axis=1)]
    if lags is None or not len(walks):
        lags, walks = None, rows[:, None]
        if "lags_m" in index.dataset.unread:
            note("No tracks are scored: that needs --carrier-hz, and walks as in the manual.")
    most = max(min(MOST_TEST_ROWS, MOST_TEST_BYTES // index.row_bytes) // walks.shape[1], 1)
    if len(walks) > most:
        walks = walks[np.random.default_rng(0).choice(len(walks), most, replace=False)]
    if walks.size < len(rows):
        note(f"Scoring {walks.size:,} of {len(rows):,} samples.")
    test = index.load(walks.ravel())
    if lags is None:
        return test, None
    true = [tracks.correlations(x["channels"][:, None], len(lags)) for x in cut(test, len(lags))]
    return test, tracks.Tracks(lags, np.concatenate(true))


def _of_run(run: SiteRun, steps: int | None, seed: int) -> Source:
    def generate(where: np.ndarray, draws: int, first: int, **more: bool) -> np.ndarray:
        return run.sample(where, draws=draws, steps=steps, seed=seed, first=first, **more)

    if not run.model.is_twin:
        return Source(generate, generate)
    best_guess = partial(run.model.best_guess, served=True, antenna_order=OUR_ORDER, as_given=True)
    consistent = partial(generate, consistent=True)
    return Source(generate, consistent, best_guess if delays.has_delays(run.site) else None)


def _baselines(run: SiteRun, coordinates: int, seed: int) -> Iterator[tuple[str, Source]]:
    site, places = run.site, run.samples["positions"][:, :coordinates]
    neighbours = Neighbours(site, run.samples | {"positions": places})

    def copying(copy: Callable[[np.ndarray], np.ndarray]) -> Source:
        def repeated(where: np.ndarray, draws: int, _: int) -> np.ndarray:
            # Two equal draws give the same scores as any larger number.
            return copy(where)[:, None].repeat(min(draws, 2), axis=1)

        return Source(repeated, repeated, copy if delays.has_delays(site) else None)

    def drawn(where: np.ndarray, draws: int, first: int) -> np.ndarray:
        return neighbours.drawn(where, draws, (seed, first))

    yield "nearest", copying(neighbours.nearest)
    if site.bs_position is not None:
        yield "nearest, re-steered", copying(neighbours.resteered)
    yield "random neighbour", Source(drawn, drawn)


class _Scorer:
    def __init__(
        self,
        site: Site,
        test: Columns,
        walks: tracks.Tracks | None,
        draws: int,
        run: SiteRun,
        group: int,
    ) -> None:
        self._site, self._test, self._walks = site, test, walks
        self._draws, self._run, self._group = draws, run, group
        self._chunk = max(metrics.CHUNK_VALUES // (draws * test["channels"][0].size), 1)
        self._stride = -(-row_count(test) // novelty.MOST_ROWS)
        # At one subcarrier, a copy with another delay is a copy too.
        train = mid_band(site, run.samples["channels"])
        self._distances = partial(novelty.distance_to_nearest, train=train)
        self.real_distances = self._distances(mid_band(site, test["channels"][:: self._stride]))

    def score(self, name: str, source: Source) -> Result:
        test, stride = self._test, self._stride
        parts, firsts = [], []
        with progress(name, row_count(test)) as bar:
            for number, chunk in enumerate(cut(test, self._chunk)):
                first = number * self._chunk
                part, channels = self._score_chunk(source, chunk, first)
                parts.append(part)
                firsts.append(channels[-first % stride :: stride].copy())
                bar.reach(first + row_count(chunk))
        scores, distances = concatenate(parts), self._distances(np.concatenate(firsts))
        groups = {"all": np.ones(row_count(test), bool)}
        if "los" in test:
            groups |= {"los": test["los"], "nlos": ~test["los"]}
        summaries = {
            group: {"positions": int(members.sum()), **metrics.summarise(take(scores, members))}
            for group, members in groups.items()
            if members.any()
        }
        summaries["all"] |= novelty.copying(distances, self.real_distances)
        per_position = {x: scores[x] for x in scores.keys() & {"profile", "delay_profile"}}
        per_position["cosine"] = scores["cosine"].mean(axis=1)
        per_position["match"] = scores.get("best_guess_match", scores["match"]).mean(axis=1)
        if self._draws > 1:
            summaries["all"]["diversity"] = float(scores["diversity"].mean())
            per_position["energy"] = (scores["error"] - scores["spread"] / 2).mean(axis=1)
        along_tracks = None
        if self._walks:
            along_tracks = self._correlations(source.along_tracks, len(self._walks.wavelengths))
            summaries["all"] |= tracks.scores(self._walks, along_tracks)
        return Result(
            name,
            len(self._run.train_positions),
            self._group,
            summaries,
            per_position,
            scores["rank"].ravel(),
            distances,
            latency_ms(lambda: source.generate(test["positions"][:1], 1, 0)),
            along_tracks,
        )

    def _score_chunk(
        self, source: Source, chunk: Columns, first: int
    ) -> tuple[Columns, np.ndarray]:
        """Its scores, and one subcarrier of each position's first draw."""
        site, truth = self._site, chunk["channels"]
        generated = source.generate(chunk["positions"], self._draws, first)
        if "noise" in chunk:
            generated = with_noise(generated, chunk["noise"], np.random.default_rng(first))
        generated = metrics.as_measured(site, truth, generated)
        scores, one = metrics.per_channel(site, truth, generated), mid_band(site, generated)
        scores["diversity"] = novelty.diversity(one)
        if source.best_guess:
            guess = metrics.as_measured(site, truth, source.best_guess(chunk["positions"])[:, None])
            scores["best_guess_match"] = delays.match(truth, guess)
        return scores, one[:, 0]

    def _correlations(self, generate: Generate, points: int) -> tracks.Correlations:
        rows, parts = max(self._chunk // points, 1) * points, []
        for number, chunk in enumerate(cut(self._test, rows)):
            generated = generate(chunk["positions"], self._draws, number * rows)
            generated = metrics.as_measured(self._site, chunk["channels"], generated)
            parts.append(tracks.correlations(generated, points))
        return np.concatenate(parts)
