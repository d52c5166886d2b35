"""Score runs and their baselines on the same held-out channels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jchgen.base.console import note, progress
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, concatenate, cut, row_count, take
from jchgen.data.pipeline import Index
from jchgen.importers.opening import open_dataset
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site.evaluation import metrics, novelty
from jchgen.site.evaluation.baselines import Neighbours
from jchgen.site.runs import SiteRun, by_training_set, checked_index, load_runs, unseen_rows
from jchgen.training.run_files import TEST_FILE
from jchgen.training.scoring import latency_ms, variants

DEFAULT_DRAWS = 16
MOST_TEST_ROWS = 100_000
CHUNK_VALUES = 2**21

Generate = Callable[[np.ndarray, int, int], np.ndarray]
"""From positions, a number of draws and the row number of the first, to [n, draws, ue, bs]."""


@dataclass(frozen=True)
class Result:
    name: str
    train_size: int
    group: int
    """Results of one group come from the same training samples."""
    scores: dict[str, dict[str, float]]
    """For "all" users, and for "los" and "nlos" where the data tells them apart."""
    per_position: Columns
    """Means over the draws, and the `profile` of the first."""
    ranks: Float[np.ndarray, " channels"]
    distances: Float[np.ndarray, " some"]
    """To the nearest training channel."""
    latency_ms: float


@dataclass(frozen=True)
class Evaluation:
    site: Site
    test: Columns
    left_out: int
    """Rows of the data that some run trained on."""
    real_distances: list[Float[np.ndarray, " some"]]
    """For each group."""
    runs: list[Result]
    baselines: list[Result]


def evaluate(
    folders: Sequence[Path],
    data: Dataset[Site] | None,
    *,
    draws: int,
    steps: Sequence[int],
    seed: int,
) -> Evaluation:
    """Score on `data`, or else on the first run's test split."""
    runs = load_runs(folders)
    ways = variants({run.folder: run.model.takes_steps for run in runs}, steps)
    if data is None and not runs[0].held_out:
        raise UserError(f"{folders[0]} held out no samples. Give test channels with --data.")
    index = checked_index(data, runs) if data else Index(open_dataset(folders[0] / TEST_FILE))
    data, rows = index.dataset, unseen_rows(index, runs, ["train"])
    left_out = int(index.usable.sum()) - len(rows)
    if not len(rows):
        raise UserError(
            f"{data.name} has no channel that is new to these runs: each is zero, or has the "
            "position or the content of a training sample. Give other users with --data."
        )
    if len(rows) > MOST_TEST_ROWS:
        note(f"Scoring a random {MOST_TEST_ROWS:,} of {len(rows):,} samples.")
        rows = np.random.default_rng(0).choice(rows, MOST_TEST_ROWS, replace=False)
    test = index.load(rows)
    for run in runs:
        if (far := run.model.is_far(test["positions"])).mean() > 0.5:
            note(f"{far.sum():,} of {len(far):,} test users are far from those of {run.name}.")

    results, baselines, real_distances = [], [], []
    groups = by_training_set(runs)
    for number, group in enumerate(groups):
        scorer = _Scorer(data.info, test, draws, group[0], number)
        real_distances.append(scorer.real_distances)
        for run in group:
            for name, count in ways[run.folder]:
                results.append(scorer.score(name, partial(_draws, run, count, seed)))
        for kind, generate in _baselines(group[0], test["positions"].shape[1], seed):
            name = f"{kind} (samples of {group[0].name})" if len(groups) > 1 else kind
            baselines.append(scorer.score(name, generate))
    return Evaluation(data.info, test, left_out, real_distances, results, baselines)


def _draws(
    run: SiteRun, steps: int | None, seed: int, where: np.ndarray, draws: int, first: int
) -> np.ndarray:
    return run.model.sample(
        where,
        draws=draws,
        steps=steps,
        seed=seed,
        first=first,
        antenna_order=OUR_ORDER,
        as_given=True,
    )


def _baselines(run: SiteRun, coordinates: int, seed: int) -> Iterator[tuple[str, Generate]]:
    site, places = run.model.site, run.samples["positions"][:, :coordinates]
    neighbours = Neighbours(site, run.samples | {"positions": places})

    def repeated(copy: Callable[[np.ndarray], np.ndarray]) -> Generate:
        # Two equal draws give the same scores as any larger number.
        return lambda where, draws, _: copy(where)[:, None].repeat(min(draws, 2), axis=1)

    yield "nearest", repeated(neighbours.nearest)
    if site.bs_position is not None:
        yield "nearest, re-steered", repeated(neighbours.resteered)
    yield "random neighbour", lambda where, draws, at: neighbours.drawn(where, draws, (seed, at))


class _Scorer:
    def __init__(self, site: Site, test: Columns, draws: int, run: SiteRun, group: int) -> None:
        self._site, self._test, self._draws, self._run, self._group = site, test, draws, run, group
        self._stride = -(-row_count(test) // novelty.MOST_ROWS)
        self._distances = partial(novelty.distance_to_nearest, train=run.samples["channels"])
        self.real_distances = self._distances(test["channels"][:: self._stride])

    def score(self, name: str, generate: Generate) -> Result:
        site, test, stride = self._site, self._test, self._stride
        rows = max(CHUNK_VALUES // (self._draws * test["channels"][0].size), 1)
        parts, distances = [], []
        with progress(name, row_count(test)) as bar:
            for number, chunk in enumerate(cut(test, rows)):
                first = number * rows
                generated = generate(chunk["positions"], self._draws, first)
                part = metrics.per_channel(site, chunk["channels"], generated)
                part["profile"] = metrics.beam_profile(site, generated[:, 0]).astype(np.float32)
                part["diversity"] = novelty.diversity(generated)
                parts.append(part)
                if len(some := generated[-first % stride :: stride, 0]):
                    distances.append(self._distances(some))
                bar.reach(first + row_count(chunk))
        scores = concatenate(parts)
        groups = {"all": np.ones(row_count(test), bool)}
        if "los" in test:
            groups |= {"los": test["los"], "nlos": ~test["los"]}
        summaries = {
            group: {"positions": int(members.sum()), **metrics.summarise(take(scores, members))}
            for group, members in groups.items()
            if members.any()
        }
        summaries["all"] |= novelty.copying(np.concatenate(distances), self.real_distances)
        per_position = {"profile": scores["profile"], "cosine": scores["cosine"].mean(axis=1)}
        if self._draws > 1:
            summaries["all"]["diversity"] = float(scores["diversity"].mean())
            per_position["energy"] = (scores["error"] - scores["spread"] / 2).mean(axis=1)
        return Result(
            name,
            len(self._run.train_positions),
            self._group,
            summaries,
            per_position,
            scores["rank"].ravel(),
            np.concatenate(distances),
            latency_ms(lambda: generate(test["positions"][:1], 1, 0)),
        )
