"""Site models: latency, throughput and training speed, beside the paper's U-Net in PyTorch.

    python -m benchmarks.site --out runs/benchmarks/site.json

But for site_fast's, weights are random, which does not change the time.
"""

import importlib
import math
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import jax
import numpy as np
import tyro

import jchgen
from benchmarks.timing import Results, median_seconds, peak_flops
from jchgen.data import pipeline
from jchgen.data.dataset import Columns, Dataset, Recipe, concatenate, row_count
from jchgen.data.records import read_records, write_records
from jchgen.data.sources import BUILT_IN_SITE
from jchgen.site.codec import Codec
from jchgen.site.config import SiteConfig
from jchgen.site.flow import FlowGenerator
from jchgen.site.model import SiteModel
from jchgen.site.site_map import SiteMap
from jchgen.site.stored import Blueprint
from jchgen.site.synthesis import synthesise
from jchgen.tasks import load_config
from jchgen.training.config import on_cpu
from jchgen.training.step import Stepper


def main(
    out: Path,
    configs: tuple[str, ...] = ("site_fast", "site_meanflow", "cfmm", "cddim"),
    torch: bool = True,
) -> None:
    results = Results(out)
    results.add("matrix product", "JAX", gflops=peak_flops() / 1e9)
    dataset = read_records(BUILT_IN_SITE)
    samples = concatenate(dataset.blocks)
    site_map = SiteMap.fit(dataset.info, samples)
    peer = importlib.import_module("benchmarks.torch_site") if torch else None
    timers = {compiled: peer.sampling_timer(compiled) for compiled in (False, True) if peer}

    for name in configs:
        config = load_config(name)
        if name == "site_fast":
            _default_model(results, dataset)
            continue
        generator = FlowGenerator(config, Codec(dataset.info, site_map, config.representation))
        variables = jax.jit(generator.initialise)(jax.random.key(0))
        model = SiteModel(Blueprint(config, dataset.info, site_map, generator), variables)
        batch, method = model.full_batch, config.method
        results.add(f"{name} sampling", "jchgen", **_rates(partial(_on_device, model), batch))
        if name != "cddim":  # whose step costs what cfmm's does
            step_ms = 1e3 * _training_seconds(config, generator, samples)
            results.add(f"{name} training", "jchgen", ms_per_step=step_ms)
        if name == "site_meanflow":
            _input_pipeline(results, config, generator, samples)
            continue
        for compiled, timer in timers.items():
            rival = peer.torch_tools.name(compiled)
            rates = _rates(partial(timer, method.kind, method.steps), batch)
            results.add(f"{name} sampling", rival, **rates)
            if name == "cfmm":
                step_ms = 1e3 * peer.training_seconds(config.batch_size, compiled)
                results.add(f"{name} training", rival, ms_per_step=step_ms)


def _default_model(results: Results, dataset: Dataset) -> None:
    with tempfile.TemporaryDirectory() as run:
        started = time.perf_counter()
        model = jchgen.fit(dataset, run, train_size=200)
        results.add(
            "site_fast training", "jchgen, 200 samples", seconds=time.perf_counter() - started
        )
    rates = _rates(partial(_on_device, model), model.full_batch)
    results.add("site_fast sampling", "jchgen", **rates)
    _to_host(results, model)


def _rates(seconds: partial[float], batch: int) -> dict[str, float]:
    return {"ms_for_one": 1e3 * seconds(1), "batch": batch, "per_second": batch / seconds(batch)}


def _on_device(model: SiteModel, batch: int) -> float:
    """From noise to complex channels at physical scale, which the peer's timing leaves out."""
    generate, key = jax.jit(model.generate), jax.random.key(0)
    positions = jax.device_put(model.draw_positions(batch))
    return median_seconds(lambda: generate(key, positions))


def _to_host(results: Results, model: SiteModel) -> None:
    count = 100_000 if on_cpu() else 2_000_000
    positions = model.draw_positions(count)
    results.add(
        "site_fast sampling",
        "jchgen, to NumPy",
        ms_for_one=1e3 * median_seconds(lambda: model.sample(positions[:1])),
        per_second=count / median_seconds(lambda: model.sample(positions)),
    )

    def write(name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            synthesise(model, count, Path(folder, name), draws=None, steps=None, seed=0)

    for name, label in (("out.npz", "to .npz"), ("out", "to records")):
        seconds = median_seconds(partial(write, name), warm_ups=0)
        results.add("site_fast sampling", f"jchgen, {label}", per_second=count / seconds)


def _training_seconds(config: SiteConfig, generator: FlowGenerator, samples: Columns) -> float:
    steps = 1 if on_cpu() else pipeline.ROUND_STEPS
    rows = np.random.default_rng(0).choice(row_count(samples), (steps, config.batch_size))
    batches = jax.device_put({name: x[rows] for name, x in generator.to_batch(samples).items()})
    stepper = Stepper.of(generator.objective(), config, total_steps=100_000)
    state = jax.jit(stepper.initial_state)()

    def dispatch() -> object:
        nonlocal state
        state, figures = stepper.advance(state, batches, steps)
        return figures

    return median_seconds(dispatch) / steps


def _input_pipeline(
    results: Results, config: SiteConfig, generator: FlowGenerator, samples: Columns
) -> None:
    """On records below and above the size that stays on the device, both in the page cache."""
    shard = concatenate([samples] * 20)
    past_the_limit = math.ceil(1.2 * pipeline.RESIDENT_BYTES / shard["channels"].nbytes)
    for shards in (1, past_the_limit):
        with tempfile.TemporaryDirectory() as folder:
            rows = write_records(
                Path(folder), Recipe(generator.codec.site, {}, shards, lambda _: shard)
            )
            index = pipeline.Index(read_records(Path(folder)))
            training_rows = np.flatnonzero(np.arange(rows) % 10)
            feed = pipeline.Feed(index, training_rows, generator.to_batch, config.batch_size, 0)
            with closing(feed.rounds(0)) as rounds:

                def twenty_rounds(rounds: object = rounds) -> None:
                    for _ in range(20):
                        jax.block_until_ready(next(rounds))

                rate = 20 * pipeline.ROUND_STEPS * config.batch_size / median_seconds(twenty_rounds)
            results.add(
                "input pipeline", "resident" if feed.resident else "streamed", per_second=rate
            )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
