"""Train a site model: split the data, fit its family, and hand the trainer its objective."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from jchgen.base import devices
from jchgen.base.console import listed, note
from jchgen.base.settings import as_json, checked
from jchgen.data import built_in
from jchgen.data.dataset import Columns, Dataset, row_count
from jchgen.data.narrowband import narrowband
from jchgen.data.npz import read_arrays, write_npz
from jchgen.data.pipeline import Index
from jchgen.data.places import is_stray
from jchgen.data.sketches import Users
from jchgen.data.split import Split, split_by_position
from jchgen.families import family_of
from jchgen.importers.opening import loaded
from jchgen.inference.model import read_family
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site.config import SiteConfig
from jchgen.site.evaluation import metrics
from jchgen.site.family import MAP_FILE, SiteFamily
from jchgen.site.model import SiteModel
from jchgen.training import run_folder, trainer
from jchgen.training.run_files import (
    CONFIG_FILE,
    COPY_BYTES,
    SEEN_FILE,
    SPLIT_FILE,
    TEST_FILE,
    TRAIN_FILE,
    UNUSED_FILE,
)
from jchgen.training.step import Variables

MOST_VALIDATION_ROWS = 500
MOST_UNUSED_ROWS = 10_000
# Larger rows count as this, so that a run's copies hold enough users for baselines and tests.
LARGE_ROW_BYTES = 2**18
# Few rows get more draws, or chance would choose the best checkpoint.
FEWEST_DRAWS, MOST_DRAWS = 2, 16


def train(config: SiteConfig, dataset: Dataset[Site] | None, run: Path) -> None:
    """Train into the folder `run`, or resume there. Without a dataset, on the built-in site."""
    config, kind = checked(config), family_of(config.kind)
    dataset = dataset.of_kind(Site) if dataset else _built_in_site(kind.wideband, run)
    if not kind.wideband:
        dataset = narrowband(dataset, "This model")
    index = Index(dataset)
    usable = _without_strays(index)
    split = split_by_position(
        index.positions, usable, config.holdout, config.train_size, config.split_seed, config.seed
    )
    config.total_steps(len(split.train))  # refuses a config without a length
    data = {"site": as_json(dataset.info), "fingerprint": index.fingerprint}
    fit, fitted = kind.fit, None

    def fill() -> None:
        nonlocal fitted
        note(split.describe(0 if kind.learns_outage else np.count_nonzero(~index.usable)))
        if not (run / MAP_FILE).exists():
            fitted = fit(config, index, split.train)
            _store_split(run, index, usable, split)
            fitted.write(run)

    with run_folder.claim(run, config, data, fill):
        # A resumed run goes on with what it began with, and all processes with the leader's.
        family: SiteFamily = fitted or read_family(run, config.task)
        if not fitted:
            split = Split(**read_arrays(run / SPLIT_FILE, vars(split)))
        objective, feed, examples = family.objective(index, split.train)
        total_steps = config.total_steps(examples)
        rows = config.affordable_rows(total_steps, FEWEST_DRAWS * (family.steps or 1))
        rows = min(rows, MOST_VALIDATION_ROWS)
        if len(validation := split.validation[:rows]):
            draws = min(FEWEST_DRAWS * rows // len(validation), MOST_DRAWS)
            validate = partial(_scores, family, index.load(validation), draws)
            objective = replace(objective, validate=validate, criterion="energy")
        advice = family.advice_on_cpu if devices.on_cpu() else ""
        trainer.fit(objective, feed, config, total_steps, run, advice)


def _without_strays(index: Index) -> Bool[np.ndarray, " n"]:
    rows, usable = np.flatnonzero(index.usable), index.usable.copy()
    if len(rows) and len(strays := rows[is_stray(index.positions[rows])]):
        note(
            f"Left out {len(strays):,} user(s) who stand alone far outside the site, as without a "
            f"position fix: {listed('row', strays)}."
        )
        usable[strays] = False
    return usable


def _built_in_site(wideband: bool, run: Path) -> Dataset[Site]:
    """A run that has begun on its narrowband channels goes on with them."""
    if wideband and (run / CONFIG_FILE).exists():
        wideband = bool(run_folder.read_header(run, "site").data["site"].get("subcarriers_hz"))
    return loaded(built_in.wideband_site()) if wideband else built_in.narrowband_site()


def _store_split(run: Path, index: Index, usable: Bool[np.ndarray, " n"], split: Split) -> None:
    """Also copies of its parts, and of some rows that --train-size left out."""
    most = max(COPY_BYTES // min(index.row_bytes, LARGE_ROW_BYTES), 1)
    unused = np.setdiff1d(np.flatnonzero(usable), np.concatenate([*vars(split).values()]))
    unused = np.random.default_rng(0).permutation(unused)[:MOST_UNUSED_ROWS]
    parts = {UNUSED_FILE: unused} if len(unused) else {}
    for name, rows in (parts | {TEST_FILE: split.test, TRAIN_FILE: split.train}).items():
        samples = index.load(rows[:most])
        write_npz(run / name, index.dataset.info, row_count(samples), [samples])
    seen = {name: Users.at(index, vars(split)[name]) for name in ("train", "validation")}
    run_folder.write_arrays(run / SEEN_FILE, {name: seen[name].sketches for name in seen})
    positions = {f"{name}_positions": seen[name].positions for name in seen}
    run_folder.write_arrays(run / SPLIT_FILE, vars(split) | positions)


def _scores(
    family: SiteFamily, samples: Columns, draws: int, variables: Variables
) -> dict[str, float]:
    model = SiteModel.of(family, variables)
    generated = model.sample(
        samples["positions"], draws=draws, served=True, as_given=True, antenna_order=OUR_ORDER
    )
    scores = metrics.summarise(metrics.per_channel(family.site, samples["channels"], generated))
    return {name: scores[name] for name in ("cosine", "energy", "rank_w1")}
