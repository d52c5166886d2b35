"""A training step of every network, and how long the device waits for records."""

import importlib
import json
import math
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from benchmarks.plain_crnet import PlainConvNorm
from benchmarks.results import Results, per_step
from benchmarks.site import PAPER_SITE, two_ray_samples, untrained
from benchmarks.timing import timed
from jchgen.base.devices import on_cpu
from jchgen.data import pipeline
from jchgen.data.dataset import Columns, Recipe
from jchgen.data.records import read_records, write_records
from jchgen.downstream.compression import crnet
from jchgen.downstream.settings import Compression
from jchgen.forecast.training import objective
from jchgen.tasks import load_config, train
from jchgen.training.step import Stepper


def run(results: Results, torch: bool) -> None:
    config = load_config("forecast_fast")
    stepper = Stepper.of(objective(config, (16, 16)), config, 100_000)
    results.add("forecast_fast, a step", **_step(stepper, {"row": np.arange(config.batch_size)}))
    for name in ("site_meanflow", "cfmm"):  # cddim's step costs what cfmm's does
        model = untrained(name, PAPER_SITE)
        batch = model.generator.to_batch(two_ray_samples(PAPER_SITE, model.config.batch_size))
        stepper = Stepper.of(model.generator.objective(), model.config, 100_000)
        results.add(f"{name}, a step", **_step(stepper, batch))
    for compiled in (False, True) if torch else ():
        peer = importlib.import_module("benchmarks.torch_site")
        figures = peer.time_training(model.config.batch_size, compiled)
        results.add("cfmm, a step", peer.torch_tools.name(compiled), **figures)
    for size in (64, 512):
        results.add("CRNet, a step", **_crnet_step(size))
        with mock.patch("jchgen.nets.crnet.ConvNorm", PlainConvNorm):
            results.add("CRNet, a step", "plain Flax", **_crnet_step(size))
    _from_records(results)


def _step(stepper: Stepper, batch: Columns) -> dict[str, float]:
    steps, size = 1 if on_cpu() else pipeline.ROUND_STEPS, len(next(iter(batch.values())))
    batches = jax.device_put({name: column[None] for name, column in batch.items()})
    state = jax.jit(stepper.initial_state)()

    def dispatch() -> object:
        nonlocal state
        state, figures = stepper.advance(state, batches, steps)
        return figures

    return per_step(timed(dispatch, steps * size), steps)


def _crnet_step(batch_size: int) -> dict[str, float]:
    samples = two_ray_samples(PAPER_SITE, batch_size)
    contest = crnet(PAPER_SITE, Compression(), samples["channels"])
    return _step(Stepper(contest.objective, contest.optimizer(1000)), contest.prepare(samples))


def _from_records(results: Results) -> None:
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
