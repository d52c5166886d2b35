"""Train a site model: split the data, fill the run folder, and hand the trainer its objective."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from jchgen.base.console import note
from jchgen.base.devices import on_cpu
from jchgen.base.settings import as_json, checked
from jchgen.data.dataset import Columns, Dataset, row_count
from jchgen.data.npz import write_npz
from jchgen.data.pipeline import Feed, Index
from jchgen.data.split import Rows, Split, split_by_position
from jchgen.importers.opening import BUILT_IN_SITE, open_dataset
from jchgen.nets.unet import UNet
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site import stored
from jchgen.site.config import SiteConfig
from jchgen.site.evaluation import metrics
from jchgen.site.flow import FlowGenerator
from jchgen.site.model import SiteModel
from jchgen.site.paths import training as path_training
from jchgen.site.paths.config import PathConfig
from jchgen.site.paths.family import PathGenerator
from jchgen.site.site_map import SiteMap
from jchgen.training import run_folder, trainer
from jchgen.training.run_files import COPY_BYTES, SPLIT_FILE, TEST_FILE, TRAIN_FILE, UNUSED_FILE
from jchgen.training.step import Objective, Variables

MOST_VALIDATION_ROWS = 500
MOST_UNUSED_ROWS = 10_000
# Few rows get more draws, or chance would choose the best checkpoint.
FEWEST_DRAWS, MOST_DRAWS = 2, 16
ADVICE_ON_CPU = "The paper's network is meant for a GPU: --config site_fast takes under a minute."


def train(config: SiteConfig | PathConfig, dataset: Dataset[Site] | None, run: Path) -> None:
    """Train into the folder `run`, or resume there. Without a dataset, on the built-in site."""
    config, dataset = checked(config), dataset or open_dataset(BUILT_IN_SITE)
    index = Index(dataset.of_kind(Site))
    split = split_by_position(
        index.positions, index.usable, config.holdout, config.train_size, config.split_seed
    )
    config.total_steps(len(split.train))  # refuses a config without a length
    data = {"site": as_json(dataset.info), "fingerprint": index.fingerprint}

    def fill() -> None:
        note(split.describe(index.usable))
        if not (run / stored.MAP_FILE).exists():
            site_map = SiteMap.fit(index.dataset.info, _store_split(run, index, split))
            if isinstance(config, PathConfig):
                path_training.fit_atlas(config, index, split.train, site_map).write(run)
            run_folder.write_arrays(run / stored.MAP_FILE, site_map._asdict())

    with run_folder.claim(run, config, data, fill):
        blueprint = stored.Blueprint.read(run)
        objective, feed, examples = _lesson(blueprint, index, split.train)
        total_steps = config.total_steps(examples)
        rows = config.affordable_rows(total_steps, FEWEST_DRAWS * blueprint.generator.steps)
        rows = min(rows, MOST_VALIDATION_ROWS)
        if len(validation := split.validation[:rows]):
            draws = min(FEWEST_DRAWS * rows // len(validation), MOST_DRAWS)
            validate = _validator(blueprint, index.load(validation), draws)
            objective = replace(objective, validate=validate, criterion="energy")
        advice = ADVICE_ON_CPU if on_cpu() and isinstance(config.network, UNet) else ""
        trainer.fit(objective, feed, config, total_steps, run, advice)


def _lesson(blueprint: stored.Blueprint, index: Index, rows: Rows) -> tuple[Objective, Feed, int]:
    config, generator = blueprint.config, blueprint.generator
    if isinstance(generator, FlowGenerator):
        feed = Feed(index, rows, generator.to_batch, config.batch_size, config.seed)
        return generator.objective(), feed, len(rows)
    assert isinstance(generator, PathGenerator)
    assert isinstance(config, PathConfig)
    return path_training.objective_and_feed(
        config, index, rows, blueprint.site_map, generator.atlas
    )


def _store_split(run: Path, index: Index, split: Split) -> Columns:
    """Also copies of its parts, and of some rows that --train-size left out. Returns train's."""
    most = max(COPY_BYTES // index.row_bytes, 1)
    unused = np.setdiff1d(np.flatnonzero(index.usable), np.concatenate([*vars(split).values()]))
    unused = np.random.default_rng(0).permutation(unused)[:MOST_UNUSED_ROWS]
    parts = {UNUSED_FILE: unused} if len(unused) else {}
    for name, rows in (parts | {TEST_FILE: split.test, TRAIN_FILE: split.train}).items():
        samples = index.load(rows[:most])
        write_npz(run / name, index.dataset.info, row_count(samples), [samples])
    seen = {
        f"{name}_positions": index.positions[vars(split)[name]] for name in ("train", "validation")
    }
    run_folder.write_arrays(run / SPLIT_FILE, vars(split) | seen)
    return samples


def _validator(
    blueprint: stored.Blueprint, samples: Columns, draws: int
) -> Callable[[Variables], dict[str, float]]:
    model = None

    def validate(variables: Variables) -> dict[str, float]:
        nonlocal model
        model = model.with_variables(variables) if model else SiteModel(blueprint, variables)
        generated = model.sample(samples["positions"], draws=draws, antenna_order=OUR_ORDER)
        scores = metrics.summarise(
            metrics.per_channel(blueprint.site, samples["channels"], generated)
        )
        return {name: scores[name] for name in ("cosine", "energy", "rank_w1")}

    return validate
