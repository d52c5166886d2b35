"""Train one model for each arm and seed, and score it. Finished scores outlive an interruption."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jchgen.base import files
from jchgen.base.console import progress
from jchgen.base.errors import reading
from jchgen.base.hashing import fingerprint
from jchgen.base.settings import as_json
from jchgen.base.version import VERSION
from jchgen.data.pipeline import Prepare
from jchgen.downstream.arms import Arm
from jchgen.downstream.real_data import RealData
from jchgen.downstream.settings import Alignment, Compression
from jchgen.training.ensemble import Member, fit_all
from jchgen.training.step import Objective, Variables

SCORES_FILE = "scores-so-far.json"

Scores = dict[str, float]


@dataclass(frozen=True)
class Contest:
    """One model, and how it is trained and scored."""

    name: str
    objective: Objective
    optimizer: Callable[[int], optax.GradientTransformation]
    prepare: Prepare
    score: Callable[[Variables, int], Scores]
    """From weights and their seed."""


@dataclass(frozen=True)
class Outcome:
    real_data: RealData
    arms: list[Arm]
    scores: dict[str, dict[Arm, list[Scores]]]
    """By contest and arm, one for each seed."""
    references: dict[str, Any]


def run_contests(
    contests: list[Contest],
    real_data: RealData,
    arms: list[Arm],
    settings: Compression | Alignment,
    out: Path,
) -> dict[str, dict[Arm, list[Scores]]]:
    seeds = range(settings.seed, settings.seed + settings.seeds)
    common = np.array(json.dumps([VERSION, as_json(settings)])), real_data.test["channels"]
    identity = {
        arm: fingerprint(jax.tree.leaves((common, arm.channels, arm.pretraining))) for arm in arms
    }

    def key(contest: Contest, arm: Arm, seed: int) -> str:
        return f"{contest.name} {identity[arm]} {seed}"

    scores: dict[str, Scores] = {}
    if (out / SCORES_FILE).exists():
        with reading(out / SCORES_FILE, "the scores of an interrupted comparison"):
            scores = json.loads((out / SCORES_FILE).read_bytes())
    waiting = [
        [(arm, seed) for seed in seeds for arm in arms if key(contest, arm, seed) not in scores]
        for contest in contests
    ]
    models = len(contests) * len(arms) * len(seeds)
    finished = (models - sum(map(len, waiting))) * settings.steps
    with progress(f"training {models} models", models * settings.steps, finished) as bar:
        for contest, entrants in zip(contests, waiting, strict=True):
            feed = (real_data.site, contest.prepare, settings.batch_size, settings.steps)
            members = [Member(seed, partial(arm.rounds, *feed, seed)) for arm, seed in entrants]
            optimizer = contest.optimizer(settings.steps)
            trained = fit_all(contest.objective, optimizer, settings.steps, members, bar.advance)
            for number, weights in trained:
                arm, seed = entrants[number]
                scores[key(contest, arm, seed)] = contest.score(weights, seed)
                files.write_json(out / SCORES_FILE, scores)
    return {
        contest.name: {arm: [scores[key(contest, arm, seed)] for seed in seeds] for arm in arms}
        for contest in contests
    }
