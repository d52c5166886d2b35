"""Train a site model: split the data, fill the run folder, and hand the trainer its objective."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jchgen.base.console import note
from jchgen.base.settings import as_json, checked
from jchgen.data.dataset import Columns, Dataset, row_count
from jchgen.data.npz import write_npz
from jchgen.data.pipeline import Feed, Index
from jchgen.data.split import Split, split_by_position
from jchgen.methods.interface import Loss
from jchgen.nets.unet import UNet
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.site import metrics, stored
from jchgen.site.codec import Codec
from jchgen.site.config import SiteConfig
from jchgen.site.model import SiteModel, initial_variables
from jchgen.site.site_map import SiteMap
from jchgen.training import run_folder, trainer
from jchgen.training.config import compute_dtype, on_cpu
from jchgen.training.run_files import COPY_BYTES, SPLIT_FILE, TEST_FILE, TRAIN_FILE, UNUSED_FILE
from jchgen.training.step import Objective, Variables

MOST_VALIDATION_ROWS = 500
MOST_UNUSED_ROWS = 10_000
VALIDATION_DRAWS = 2
ADVICE_ON_CPU = "The paper's network is meant for a GPU: --config site_fast takes about a minute."


def train(config: SiteConfig, dataset: Dataset[Site], run: Path) -> None:
    """Train into the folder `run`, or resume there."""
    config = checked(config)
    index = Index(dataset.of_kind(Site))
    split = split_by_position(
        index.positions, index.usable, config.holdout, config.train_size, config.split_seed
    )
    total_steps = config.total_steps(len(split.train))
    data = {"site": as_json(dataset.info), "fingerprint": index.fingerprint}

    with run_folder.claim(run, stored.TASK, config, data):
        if not (run / stored.MAP_FILE).exists():
            train_copy = _store_split(run, index, split)
            site_map = SiteMap.fit(dataset.info, train_copy)
            run_folder.write_arrays(run / stored.MAP_FILE, site_map._asdict())
        _, codec = stored.read_config_and_codec(run)
        note(split.describe(index.usable))
        affordable = config.affordable_rows(total_steps, VALIDATION_DRAWS * config.method.steps)
        validation = index.load(split.validation[: min(affordable, MOST_VALIDATION_ROWS)])
        feed = Feed(index, split.train, partial(to_batch, codec), config.batch_size, config.seed)
        advice = ADVICE_ON_CPU if on_cpu() and isinstance(config.network, UNet) else ""
        trainer.fit(objective(config, codec, validation), feed, config, total_steps, run, advice)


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


def to_batch(codec: Codec, samples: Columns) -> Columns:
    return {"channels": samples["channels"], "local": codec.site_map.to_local(samples["positions"])}


def objective(config: SiteConfig, codec: Codec, validation: Columns | None = None) -> Objective:
    module = config.network.build(compute_dtype(config.precision))

    def loss(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
        jitter_key, method_key = jax.random.split(key)
        network: Any = partial(module.apply, variables, training=True, mutable=["batch_stats"])
        images, condition = codec.encode(jitter_key, batch["channels"], batch["local"])
        return config.method.loss(network, method_key, images, condition)

    validate = (
        _validator(config, codec, validation) if validation and row_count(validation) else None
    )
    return Objective(partial(initial_variables, config, codec), loss, validate)


def _validator(
    config: SiteConfig, codec: Codec, samples: Columns
) -> Callable[[Variables], dict[str, float]]:
    model = None

    def validate(variables: Variables) -> dict[str, float]:
        nonlocal model
        model = model.with_variables(variables) if model else SiteModel(config, codec, variables)
        generated = model.sample(
            samples["positions"], draws=VALIDATION_DRAWS, antenna_order=OUR_ORDER
        )
        scores = metrics.summarise(metrics.per_channel(codec.site, samples["channels"], generated))
        return {name: scores[name] for name in ("cosine", "energy", "rank_w1")}

    return validate
