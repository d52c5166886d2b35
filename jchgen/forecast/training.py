"""Train a predictor, on recordings or on sequences that each step makes for itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jchgen.base.console import note
from jchgen.base.devices import on_cpu
from jchgen.base.errors import UserError
from jchgen.base.settings import checked
from jchgen.data.dataset import Dataset, Timing, row_count
from jchgen.data.npz import write_npz
from jchgen.data.pipeline import Feed, NoFeed
from jchgen.data.windows import Windows
from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.model import ForecastModel, History, initial_variables, root_mean_square
from jchgen.forecast.noise import with_noise
from jchgen.forecast.validation import Validator, validation_rows
from jchgen.forecast.wiener import DirectConfig
from jchgen.methods.interface import Loss
from jchgen.training import run_folder, trainer
from jchgen.training.run_files import COPY_BYTES, SPLIT_FILE, TEST_FILE, locate
from jchgen.training.step import Objective, Variables

MOST_TOO_FAST = 0.05
ADVICE_ON_CPU = "The paper's network is meant for a GPU: --config forecast_fast takes minutes."


@dataclass(frozen=True)
class _Source:
    grid: tuple[int, int]
    feed: Feed | NoFeed
    total_steps: int
    validation: History
    fingerprint: str | None = None
    store_split: Callable[[Path], None] = lambda run: None


def train(config: ForecastConfig, dataset: Dataset[Timing] | None, run: Path) -> None:
    """Train into the folder `run`, or resume there."""
    config = checked(config)
    source = _simulated(config) if dataset is None else _recorded(config, dataset)
    task, schedule = objective(config, source.grid), config
    if config.init is not None:
        weights = _weights_of(config.init, task)
        task = replace(task, initialise=lambda _: weights)
        rate = config.optimizer.learning_rate * config.fine_tune_rate
        schedule = replace(config, optimizer=replace(config.optimizer, learning_rate=rate))
    direct = isinstance(config, DirectConfig)
    if len(source.validation):
        validator = Validator(config, source.validation, source.total_steps)
        task = replace(
            task,
            validate=validator.score,
            criterion="nmse_db",
            calibrate=validator.calibrate if direct else None,
        )
    elif direct:
        note("Without validation data the spread is not calibrated. Raise --holdout for that.")

    data = {"grid": source.grid, "fingerprint": source.fingerprint}
    with run_folder.claim(run, config, data, partial(source.store_split, run)):
        advice = ADVICE_ON_CPU if on_cpu() and not direct else ""
        trainer.fit(task, source.feed, schedule, source.total_steps, run, advice)


def objective(config: ForecastConfig, grid: tuple[int, int]) -> Objective:
    def loss(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
        data_key, noise_key, loss_key = jax.random.split(key, 3)
        if (csi := batch.get("csi")) is None:  # each device makes the rows that it is dealt
            keys = jax.random.split(data_key, config.batch_size)[batch["row"]]
            csi = config.synthetic.sequences(keys, config.history + config.horizon)
        history = with_noise(noise_key, csi[:, : config.history], config.snr_db)
        unit = 1 / root_mean_square(history)
        return config.loss(variables, loss_key, history * unit, csi[:, config.history :] * unit)

    return Objective(partial(initial_variables, config, grid), loss)


def _simulated(config: ForecastConfig) -> _Source:
    if config.steps is None or config.train_size is not None:
        raise UserError(
            "Without --data the sequences are endless: give --steps, and no --train-size."
        )
    synthetic, frames = config.synthetic, config.history + config.horizon
    grid = synthetic.antennas, len(synthetic.frequencies())
    validation = synthetic.held_out("validation", validation_rows(config, grid), frames)
    _require_within_band(config, "The --synthetic link", validation)
    return _Source(grid, NoFeed(config.batch_size), config.steps, validation)


def _recorded(config: ForecastConfig, dataset: Dataset[Timing]) -> _Source:
    windows = Windows(dataset, config.history + config.horizon)
    index, split = (
        windows.index,
        windows.split(config.holdout, config.train_size, config.split_seed),
    )
    grid = index.row_shape[1], index.row_shape[2]
    rows = validation_rows(config, grid)
    _require_within_band(config, dataset.name, index.load(split.train[:rows])["csi"])
    note(split.describe(index.usable))

    def store_split(run: Path) -> None:
        if (run / SPLIT_FILE).exists():
            return
        test = index.load(split.test[: max(COPY_BYTES // index.row_bytes, 1)])
        write_npz(run / TEST_FILE, dataset.info, row_count(test), [test])
        run_folder.write_arrays(run / SPLIT_FILE, vars(split))

    return _Source(
        grid,
        Feed(index, split.train, dict, config.batch_size, config.seed),
        config.total_steps(len(split.train)),
        index.load(split.validation[:rows])["csi"],
        windows.fingerprint,
        store_split,
    )


def _require_within_band(config: ForecastConfig, name: str, sequences: History) -> None:
    too_fast = jax.jit(lambda history: config.too_fast(history * (1 / root_mean_square(history))))
    if too_fast(sequences[:, : config.history]).mean() > MOST_TOO_FAST:
        raise config.too_fast_error(name)


def _weights_of(run: str, task: Objective) -> Variables:
    variables = ForecastModel.load(locate(run)).variables
    ours = jax.eval_shape(task.initialise, jax.random.key(0))
    if jax.tree.map(jnp.shape, variables) != jax.tree.map(jnp.shape, ours):
        raise UserError(
            f"--init {run} has weights of other shapes. Use its --config, --network and --horizon, "
            "or train without --init."
        )
    return jax.device_get(variables)
