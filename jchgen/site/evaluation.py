"""Score runs and their baselines on the same held-out channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from jchgen.base.console import note, progress
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, concatenate, cut, row_count, take
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Index
from jchgen.data.sources import open_dataset
from jchgen.data.split import SAME_PLACE_M
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site import metrics
from jchgen.site.baselines import Neighbours
from jchgen.site.model import SiteModel
from jchgen.training.inference import variants
from jchgen.training.run_files import SPLIT_FILE, TEST_FILE, TRAIN_FILE

DEFAULT_DRAWS = 1
MOST_TEST_ROWS = 100_000
CHUNK_VALUES = 2**21
EXAMPLES = 6

Generate = Callable[[np.ndarray, int], np.ndarray]
"""From positions, and the row number of the first, to channels [n, draws, ue, bs]."""


@dataclass(frozen=True)
class Result:
    name: str
    train_size: int
    scores: dict[str, dict[str, float]]
    """For "all" users, and for "los" and "nlos" where the data tells them apart."""
    example_profiles: Float[np.ndarray, "examples bs"]
    ranks: Float[np.ndarray, " channels"]


@dataclass(frozen=True)
class Evaluation:
    site: Site
    test: Columns
    left_out: int
    """Rows of the data at a position that some run trained on."""
    example_rows: np.ndarray
    runs: list[Result]
    baselines: list[Result]


def evaluate(
    runs: Sequence[Path], data: Dataset[Site] | None, *, draws: int, steps: Sequence[int], seed: int
) -> Evaluation:
    """Score on `data`, or else on the first run's test split."""
    models = [SiteModel.load(run) for run in runs]
    seen = [read_arrays(run / SPLIT_FILE, ["train_positions"]) for run in runs]
    train_positions = [arrays["train_positions"] for arrays in seen]
    if data is None:
        if not read_arrays(runs[0] / SPLIT_FILE, ["test"])["test"].size:
            raise UserError(f"{runs[0]} held out no samples. Give test channels with --data.")
        data = open_dataset(runs[0] / TEST_FILE)
    index = Index(data.of_kind(Site))
    for run, model in zip(runs, models, strict=True):
        _require_same_site(run, model, index)
    test, left_out = _unseen_samples(index, train_positions)
    example_rows = _example_rows(test)
    score = partial(_score, data.info, test, example_rows, draws)

    results, baselines = [], []
    baseline_sets: dict[int, tuple[Path, Site]] = {}
    for run, model, positions in zip(runs, models, train_positions, strict=True):
        for name, count in variants(run, steps):
            results.append(score(name, len(positions), partial(_draws, model, draws, count, seed)))
        baseline_sets.setdefault(hash(positions.tobytes()), (run, model.site))

    for run, site in baseline_sets.values():
        samples = concatenate(open_dataset(run / TRAIN_FILE).blocks)
        samples["positions"] = samples["positions"][:, : test["positions"].shape[1]]
        neighbours = Neighbours(site, samples)
        kinds = {"nearest": neighbours.nearest}
        if site.bs_position is not None:
            kinds["nearest, re-steered"] = neighbours.resteered
        for kind, copy in kinds.items():
            name = f"{kind} (samples of {run})" if len(baseline_sets) > 1 else kind
            baselines.append(score(name, row_count(samples), partial(_single_draw, copy)))
    return Evaluation(data.info, test, left_out, example_rows, results, baselines)


def _draws(
    model: SiteModel, draws: int, steps: int | None, seed: int, where: np.ndarray, first: int
) -> np.ndarray:
    return model.sample(
        where, draws=draws, steps=steps, seed=seed, first=first, antenna_order=OUR_ORDER
    )


def _single_draw(copy: Callable[[np.ndarray], np.ndarray], where: np.ndarray, _: int) -> np.ndarray:
    return copy(where)[:, None]


def _require_same_site(run: Path, model: SiteModel, index: Index) -> None:
    data = index.dataset
    for name in ("bs_panel", "ue_panel", "bs_position", "carrier_hz"):
        ours, theirs = getattr(model.site, name), getattr(data.info, name)
        if ours is None or theirs is None or ours == theirs:
            continue
        # A BS's coordinates may run to millions of metres, and a carrier may be rounded to float32.
        slack = 1e-6 * ours if name == "carrier_hz" else 0.5
        if name.endswith("panel") or not np.allclose(ours, theirs, rtol=0, atol=slack):
            raise UserError(f"{data.name} is of another site: {name} is {theirs}, in {run} {ours}.")
    try:
        model.codec.site_map.to_local(index.positions[:1])
    except UserError as error:
        raise UserError(f"{data.name} does not suit {run}. {error}") from None


def _unseen_samples(index: Index, train_positions: list[np.ndarray]) -> tuple[Columns, int]:
    seen = np.zeros(len(index.positions), bool)
    for positions in train_positions:
        tree = KDTree(positions[:, : index.positions.shape[1]])
        seen |= np.isfinite(tree.query(index.positions, distance_upper_bound=SAME_PLACE_M)[0])
    rows = np.flatnonzero(index.usable & ~seen)
    if not len(rows):
        raise UserError(f"{index.dataset.name} has no channel at a position new to these runs.")
    if seen.any():
        note(f"Left out {seen.sum():,} samples at positions that a run trained on.")
    if len(rows) > MOST_TEST_ROWS:
        note(f"Scoring a random {MOST_TEST_ROWS:,} of {len(rows):,} samples.")
        rows = np.random.default_rng(0).choice(rows, MOST_TEST_ROWS, replace=False)
    return index.load(rows), int(seen.sum())


def _example_rows(test: Columns) -> np.ndarray:
    """Evenly spread over the users with line of sight, then over those without."""
    order = np.argsort(~test.get("los", np.ones(row_count(test), bool)), kind="stable")
    return order[np.linspace(0, len(order) - 1, min(EXAMPLES, len(order))).astype(int)]


def _score(
    site: Site,
    test: Columns,
    example_rows: np.ndarray,
    draws: int,
    name: str,
    train_size: int,
    generate: Generate,
) -> Result:
    rows = max(CHUNK_VALUES // (draws * test["channels"][0].size), 1)
    parts = []
    with progress(name, row_count(test)) as bar:
        for number, chunk in enumerate(cut(test, rows)):
            generated = generate(chunk["positions"], number * rows)
            profile = {"profile": metrics.beam_profile(site, generated[:, 0])}
            parts.append(metrics.per_channel(site, chunk["channels"], generated) | profile)
            bar.reach(number * rows + row_count(chunk))
    scores = concatenate(parts)
    groups = {"all": np.ones(row_count(test), bool)}
    if "los" in test:
        groups |= {"los": test["los"], "nlos": ~test["los"]}
    summaries = {
        group: {"positions": int(members.sum()), **metrics.summarise(take(scores, members))}
        for group, members in groups.items()
        if members.any()
    }
    return Result(
        name, train_size, summaries, scores["profile"][example_rows], scores["rank"].ravel()
    )
