"""Train a predictor, on recordings or on sequences that each step makes for itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jchgen.base.console import note
from jchgen.base.devices import on_cpu
from jchgen.base.errors import UserError
from jchgen.base.settings import checked
from jchgen.data.dataset import Columns, Dataset, Timing, row_count
from jchgen.data.npz import read_arrays, write_npz
from jchgen.data.pipeline import Feed, NoFeed
from jchgen.data.sketches import Sketches
from jchgen.data.windows import Windows
from jchgen.families import family_of
from jchgen.forecast import times
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.family import ForecastFamily
from jchgen.forecast.model import ForecastModel, History
from jchgen.forecast.noise import root_mean_square
from jchgen.forecast.validation import Validator, validation_rows
from jchgen.training import run_folder, trainer
from jchgen.training.run_files import COPY_BYTES, SEEN_FILE, SPLIT_FILE, TEST_FILE, locate
from jchgen.training.step import Variables

MOST_TOO_FAST = 0.05


@dataclass(frozen=True)
class _Source:
    family: ForecastFamily
    feed: Feed | NoFeed
    total_steps: int
    validation: Columns
    link: Timing
    fingerprint: str | None = None
    store_split: Callable[[Path], None] = lambda run: None
    sketches: Callable[[], list[Sketches]] = list


def train(config: ForecastConfig, dataset: Dataset[Timing] | None, run: Path) -> None:
    """Train into the folder `run`, or resume there."""
    config = checked(config)
    start = None if config.init is None else _model_of(config.init, config.kind)
    source = _simulated(config) if dataset is None else _recorded(config, dataset)
    family = source.family
    objective, schedule = family.objective(source.link), config
    if start is not None:
        variables = _variables_of(start, family)
        objective = replace(objective, initialise=lambda _: variables)
        rate = config.optimizer.learning_rate * config.fine_tune_rate
        schedule = replace(config, optimizer=replace(config.optimizer, learning_rate=rate))
    trial = None
    if row_count(source.validation):
        validator = Validator(family, source.validation, source.link, source.total_steps)
        objective = replace(objective, validate=validator.score, criterion="nmse_db")
        trial = validator.trial
    objective = replace(objective, calibrate=family.calibration(trial))

    data = {"grid": family.grid, "fingerprint": source.fingerprint}
    with run_folder.claim(run, config, data, partial(_fill, run, source, config.init)):
        advice = family.advice_on_cpu if on_cpu() else ""
        trainer.fit(objective, source.feed, schedule, source.total_steps, run, advice)


def _fill(run: Path, source: _Source, init: str | None) -> None:
    """What the run that it starts from has seen, it has seen too."""
    source.store_split(run)
    if not (run / SEEN_FILE).exists():
        seen = source.sketches()
        if init is not None and (inherited := locate(init) / SEEN_FILE).exists():
            seen.append(read_arrays(inherited, ["frames"])["frames"])
        if seen:
            run_folder.write_arrays(run / SEEN_FILE, {"frames": np.concatenate(seen)})


def _simulated(config: ForecastConfig) -> _Source:
    if config.steps is None or config.train_size is not None:
        raise UserError(
            "Without --data the sequences are endless: give --steps, and no --train-size."
        )
    synthetic, frames = config.synthetic, config.history + config.horizon
    family = family_of(config.kind)(config, (synthetic.antennas, len(synthetic.frequencies())))
    validation = synthetic.held_out("validation", validation_rows(family), frames)
    _require_within_band(family, "The --synthetic link", validation)
    return _Source(
        family, NoFeed(config.batch_size), config.steps, {"csi": validation}, synthetic.timing()
    )


def _recorded(config: ForecastConfig, dataset: Dataset[Timing]) -> _Source:
    kind = family_of(config.kind)
    history = config.history if kind.takes_gaps else None
    windows = Windows(dataset, config.history + config.horizon, history)
    index, split = (
        windows.index,
        windows.split(config.holdout, config.train_size, config.split_seed),
    )
    family = kind(config, index.row_shape[1:])
    family.frames_read(dataset.name, config.history, family.grid)
    rows = validation_rows(family)
    _require_within_band(family, dataset.name, index.load(split.train[:rows])["csi"])
    note(split.describe(np.count_nonzero(~windows.usable)))

    def store_split(run: Path) -> None:
        if (run / SPLIT_FILE).exists():
            return
        test = index.load(split.test[: max(COPY_BYTES // index.row_bytes, 1)])
        write_npz(run / TEST_FILE, replace(dataset.info, past=None), row_count(test), [test])
        run_folder.write_arrays(run / SPLIT_FILE, vars(split))

    def to_batch(rows: Columns) -> Columns:
        sizes, csi = (config.history, config.horizon), rows["csi"]
        if "times_s" not in rows:
            return {"csi": csi, "times": times.even(len(csi), *sizes)}
        period_s = dataset.info.frame_period_s
        return {"csi": csi, "times": times.in_frames(rows["times_s"], *sizes, period_s)}

    return _Source(
        family,
        Feed(index, split.train, to_batch, config.batch_size, config.seed),
        config.total_steps(len(split.train)),
        index.load(split.validation[:rows]),
        dataset.info,
        windows.fingerprint,
        store_split,
        lambda: [windows.sketches(np.concatenate([split.train, split.validation]))],
    )


def _require_within_band(family: ForecastFamily, name: str, sequences: History) -> None:
    too_fast = jax.jit(lambda history: family.too_fast(history * (1 / root_mean_square(history))))
    if too_fast(sequences[:, : family.config.history]).mean() > MOST_TOO_FAST:
        raise family.too_fast_error(name)


def _model_of(run: str, kind: str) -> ForecastModel:
    model = ForecastModel.load(locate(run))
    if model.config.kind != kind:
        raise UserError(
            f"--init {run} is of the kind {model.config.kind}, and the config of the kind "
            f"{kind}. Give the --config of its kind: docs/configs.md lists them."
        )
    return model


def _variables_of(start: ForecastModel, family: ForecastFamily) -> Variables:
    variables, run = start.variables, family.config.init
    ours = jax.eval_shape(family.initialise, jax.random.key(0))
    if jax.tree.map(jnp.shape, variables) != jax.tree.map(jnp.shape, ours):
        raise UserError(
            f"--init {run} has weights of other shapes. Use its --config, --network and --horizon, "
            "or train without --init."
        )
    return jax.device_get(variables)
