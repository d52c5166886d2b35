"""A training step of every network, and how long the device waits for records."""

import json
import math
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jax

from benchmarks.plain_crnet import PlainConvNorm
from benchmarks.programs import PAPER_SITE, config_of, dispatch, training, two_ray_samples
from benchmarks.results import Results, per_step
from benchmarks.timing import STEP_SECONDS, STEP_WARM_UPS, timed
from jchgen.base.devices import on_cpu
from jchgen.data import pipeline
from jchgen.data.dataset import Columns, Recipe
from jchgen.data.records import read_records, write_records
from jchgen.downstream.compression import crnet
from jchgen.downstream.settings import Compression
from jchgen.tasks import load_config, train
from jchgen.training.step import Stepper
from jchgen.training.trainer import usual_dispatch


def step(results: Results, name: str, remark: str = "") -> None:
    config = config_of(name, results.small)
    if name == "forecast_meanflow" and on_cpu():  # whose batch would take 10 s a step
        config = replace(config, batch_size=min(config.batch_size, 16))
    results.add(f"{name}, a step{remark}", **_step(*training(config)))


def crnet_steps(results: Results) -> None:
    for size in (64, 512):
        results.add("CRNet, a step", **_crnet_step(size))
        with mock.patch("jchgen.nets.crnet.ConvNorm", PlainConvNorm):
            results.add("CRNet, a step", "plain Flax", **_crnet_step(size))


def _step(stepper: Stepper, batch: Columns) -> dict[str, float]:
    steps, size = usual_dispatch(), len(next(iter(batch.values())))
    advance, (state, *rest), _ = dispatch(stepper, jax.jit(stepper.initial_state)(), batch)
    rest = jax.device_put(rest)

    def work() -> object:
        nonlocal state
        state, figures = advance(state, *rest)
        return figures

    return per_step(timed(work, steps * size, STEP_SECONDS, STEP_WARM_UPS), steps)


def _crnet_step(batch_size: int) -> dict[str, float]:
    samples = two_ray_samples(PAPER_SITE, batch_size)
    contest = crnet(PAPER_SITE, Compression(), samples["channels"])
    return _step(Stepper(contest.objective, contest.optimizer(1000)), contest.prepare(samples))


def from_records(results: Results) -> None:
    """The hungriest network, on records below and above the size that stays on the device."""
    config = replace(load_config("site_meanflow"), steps=1000, validations=0, holdout=0.0)
    shard = two_ray_samples(PAPER_SITE, 2**16)
    past_the_limit = math.ceil(1.2 * pipeline.RESIDENT_BYTES / shard["channels"].nbytes)
    for name, shards in (("resident", 1), ("streamed", past_the_limit)):
        with tempfile.TemporaryDirectory() as folder:
            data, run = Path(folder, "data"), Path(folder, "run")
            write_records(data, Recipe(PAPER_SITE, {}, shards, lambda _: shard))
            train(config, read_records(data), run)
            log = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
        rate = statistics.harmonic_mean(entry["steps_per_second"] for entry in log)
        results.add(
            f"site_meanflow, from {name} records",
            batch=config.batch_size,
            per_second=rate * config.batch_size,
            input_wait=statistics.mean(entry["input_wait"] for entry in log),
        )
