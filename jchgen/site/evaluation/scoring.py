"""Score runs, other tools' channels and the baselines on the same held-out users."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base.bootstrap import Scores
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, Dataset, row_count, take
from jchgen.data.geography import on_map
from jchgen.data.pipeline import Index
from jchgen.data.sketches import Users
from jchgen.data.split import Rows
from jchgen.importers.generated import Generated
from jchgen.radio.noise import noise_shares
from jchgen.radio.panels import Site
from jchgen.site.evaluation import metrics, same_site, sources
from jchgen.site.evaluation.scorer import Result, Scorer, TestUsers, Training
from jchgen.site.runs import (
    SiteRun,
    at_mid_band,
    by_training_set,
    checked_index,
    load_runs,
    spread_rows,
    unseen_rows,
)
from jchgen.training.run_files import TEST_FILE
from jchgen.training.scoring import Name, names_of, variants, with_methods

DEFAULT_DRAWS = 16
PROBED_FOR_NOISE = 256


@dataclass(frozen=True)
class Evaluation:
    data: str
    fingerprint: str
    test: TestUsers
    true: Columns
    """The `metrics.traits` of the test channels."""
    left_out: int
    """Rows of the data that some method trained on."""
    trainings: list[Training]
    real_distances: list[Float[np.ndarray, " some"]]
    """For each of those."""
    runs: list[Result]
    """Generated files too."""
    baselines: list[Result]


def evaluate(
    folders: Sequence[Path],
    data: Dataset[Site] | None,
    *,
    draws: int,
    steps: Sequence[int],
    seed: int,
    names: Sequence[Name] = (),
    generated: Sequence[tuple[Name, Generated]] = (),
    train: Dataset[Site] | None = None,
    keys: Callable[[Dataset[Any]], Columns] = lambda data: {},
) -> Evaluation:
    """Score on `data`, or else on the first run's test split.

    `train` is what the `generated` channels were learned from. None: what the first run did.
    """
    runs = load_runs(folders, data)
    named = with_methods(names or names_of(folders, ()), [run.model for run in runs])
    ways = variants([run.model.takes_steps for run in runs], steps)
    index = _test_data(runs, data)
    data, rows = index.dataset, unseen_rows(index, runs, ["train"])
    stored = [x.channels(data.info, index.positions, data.name) for _, x in generated]
    groups = by_training_set(runs)
    trainings = [Training(x[0].samples, len(x[0].train_positions), n) for n, x in enumerate(groups)]
    if train is not None:
        own, rows = _training_samples(train, index, rows)
        same = (np.array_equal(x.samples["channels"], own["channels"]) for x in trainings)
        if (their_group := [*same, True].index(True)) == len(trainings):
            trainings.append(Training(own, row_count(own), their_group))
    else:
        their_group = next((n for n, x in enumerate(groups) if any(y is runs[0] for y in x)), 0)
    test = _test_users(index, rows, keys(data), runs)
    theirs = [
        (name, sources.of_channels(file.name, channels, test.rows))
        for (name, file), channels in zip(generated, stored, strict=True)
    ]

    results, baselines = [], []
    scorers = [Scorer(test, draws, training) for training in trainings] or [Scorer(test, draws)]
    of_run = {x.folder: (name, way) for x, name, way in zip(runs, named, ways, strict=True)}
    for scorer, group in zip(scorers, groups, strict=False):
        for run in group:
            name, counts = of_run[run.folder]
            for count in counts:
                source = sources.of_run(run, count, seed)
                results.append(scorer.score(name.with_steps(count, len(counts) > 1), source))
    results += [scorers[their_group].score(*each) for each in theirs]
    owners = [of_run[group[0].folder][0] for group in groups] + [Name.plain("--train")]
    for scorer, training, owner in zip(scorers, trainings, owners, strict=False):
        coordinates = index.positions.shape[1]
        for kind, source in sources.baselines(data.info, training.samples, coordinates, seed):
            of_one = Name(f"{kind} (samples of {owner.key})", f"{kind} ({owner.label})", kind)
            baselines.append(
                scorer.score(of_one if len(trainings) > 1 else Name.plain(kind), source)
            )
    return Evaluation(
        data.name,
        index.fingerprint,
        test,
        metrics.traits(data.info, test.columns["channels"]),
        int(index.usable.sum()) - len(rows),
        trainings,
        [x.real_distances for x in scorers if x.real_distances is not None],
        results,
        baselines,
    )


def scores_of(data: Dataset[Site], generated: Generated) -> Scores:
    """Of the channels as they are, for all users who have a signal."""
    index = Index(data)
    channels = generated.channels(data.info, index.positions, data.name)
    if not index.usable.any():
        raise UserError(f"Every channel of {data.name} is zeros.")
    test = TestUsers.of(index, np.flatnonzero(index.usable))
    source = sources.of_channels(generated.name, channels, test.rows)
    result = Scorer(test, channels.shape[1]).score(Name.plain("scoring"), source)
    scores = result.scores["all"]
    for group in sorted(result.scores.keys() - {"all"}):
        scores = scores.joined(result.scores[group].only({"cosine": f"cosine_{group}"}))
    return scores


def _test_data(runs: list[SiteRun], data: Dataset[Site] | None) -> Index:
    if data is not None:
        return checked_index(data, runs) if runs else Index(data.of_kind(Site))
    if not runs[0].held_out:
        raise UserError(f"{runs[0].name} held out no samples. Give test channels with --data.")
    return Index(runs[0].stored(TEST_FILE))


def _training_samples(train: Dataset[Site], test: Index, rows: Rows) -> tuple[Columns, Rows]:
    """Also the test `rows` that are not among them."""
    site, name = test.dataset.info, test.dataset.name
    index = Index(train := on_map(train.of_kind(Site), site.projection))
    same_site.require_same_settings(name, site, train.name, train.info)
    same_site.require_same_subcarriers(name, site, train.name, train.info)
    if train.info.channel_shape != site.channel_shape or not index.usable.any():
        found = f"channels of shape {train.info.channel_shape}" if index.usable.any() else "zeros"
        raise UserError(f"{train.name} has {found}, and {name} has {site.channel_shape}.")
    samples = index.load(np.flatnonzero(index.usable))
    if (seen := Users.at(test, rows).among(Users.of(samples))).any():
        note(f"Left out {seen.sum():,} samples of {name} that {train.name} has too.")
    if len(rows := rows[~seen]):
        some = test.load(rows[spread_rows(len(rows))])
        ours, theirs = (at_mid_band(site, x) for x in (some, samples))
        same_site.require_like_channels(name, ours, train.name, site.narrowband, theirs)
    return samples, rows


def _test_users(index: Index, rows: Rows, keys: Columns, runs: list[SiteRun]) -> TestUsers:
    if not len(rows):
        raise UserError(
            f"{index.dataset.name} has no channel that is new to these runs: each is zero, or has "
            "the position or the content of a training sample. Give other users with --data."
        )
    test = TestUsers.of(index, rows)
    channels = test.columns["channels"]
    noise = noise_shares(test.site, some := channels[:: -(-len(channels) // PROBED_FOR_NOISE)])
    if noise.any() and len(some) < len(channels):
        noise = noise_shares(test.site, channels)
    if noise.any():
        note("The test users have noise. Each draw gets as much as its user before it is scored.")
        test.columns["noise"] = noise
    for run in runs:
        if (copied := row_count(run.samples)) < len(run.train_positions):
            note(f"The baselines copy from the {copied:,} training users that {run.name} keeps.")
        if (far := run.model.is_far(test.columns["positions"])).mean() > 0.5:
            note(f"{far.sum():,} of {len(far):,} test users are far from those of {run.name}.")
    return replace(test, keys=take(keys, test.rows))
