"""CRNet's training step, beside the same network on XLA's convolutions.

python -m benchmarks.downstream --out downstream.json
"""

from pathlib import Path
from unittest import mock

import jax
import numpy as np
import tyro

from benchmarks.plain_crnet import PlainConvNorm
from benchmarks.timing import Results, median_seconds
from jchgen.downstream.compression import crnet
from jchgen.downstream.settings import Compression
from jchgen.radio.panels import Panel, Site
from jchgen.training.step import Stepper

SITE = Site(Panel(4, 8), Panel(2, 2))


def main(out: Path, batch_sizes: tuple[int, ...] = (64, 512)) -> None:
    results = Results(out)
    for size in batch_sizes:
        results.add(f"CRNet step of {size}", "jchgen", ms=1e3 * _step_seconds(size))
        with mock.patch("jchgen.nets.crnet.ConvNorm", PlainConvNorm):
            results.add(f"CRNet step of {size}", "plain Flax", ms=1e3 * _step_seconds(size))


def _step_seconds(batch_size: int) -> float:
    channels = np.random.default_rng(0).normal(size=(batch_size, *SITE.channel_shape, 2)) @ [1, 1j]
    contest = crnet(SITE, Compression(), channels)
    stepper = Stepper(contest.objective, contest.optimizer(1000))
    batches = jax.device_put({"images": contest.prepare({"channels": channels})["images"][None]})
    state = jax.jit(stepper.initial_state)()

    def step() -> object:
        nonlocal state
        state, figures = stepper.advance(state, batches, 1)
        return figures

    return median_seconds(step, budget_seconds=4)


if __name__ == "__main__":
    tyro.cli(main)
