"""Predictors: latency for one user, as in the paper's table V, beside its network in PyTorch.

    python -m benchmarks.forecast --out runs/benchmarks/forecast.json

The paper's networks have random weights, which does not change the time.
"""

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import tyro

import jchgen
from benchmarks.timing import Results, median_seconds
from jchgen.forecast.model import initial_variables
from jchgen.forecast.rollout import RolloutConfig, Sizes
from jchgen.tasks import load_config
from jchgen.training.config import on_cpu

GRID = (16, 16)


def main(
    out: Path,
    widths: tuple[int, ...] = (24, 32, 48),
    diffusion_steps: tuple[int, ...] = (3, 50),
    torch: bool = True,
) -> None:
    results = Results(out)
    _fast(results)
    for width in widths:
        config = replace(load_config("forecast_meanflow"), network=Sizes(width))
        _rollout(results, f"MeanFlow, width {width}", config, [1])
    _rollout(results, "diffusion, width 32", load_config("forecast_diffusion"), diffusion_steps)
    if torch:
        peer = importlib.import_module("benchmarks.torch_forecast")
        for compiled in (False, True):
            rival, seconds = peer.torch_tools.name(compiled), peer.frame_seconds(compiled)
            results.add("MeanFlow, width 32", rival, frame_ms=1e3 * seconds)


def _cost(function: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """Milliseconds, and GFLOP by XLA's count, which takes a loop's body once."""
    lowered = jax.jit(function).lower(*arguments)
    seconds = median_seconds(partial(lowered.compile(), *arguments), 1.0)
    return 1e3 * seconds, lowered.cost_analysis()["flops"] / 1e9


def _fast(results: Results) -> None:
    model, key = jchgen.load("pretrained"), jax.random.key(0)
    batch = 64 if on_cpu() else 4096
    histories = model.config.synthetic.held_out("test", batch, model.config.history)
    for draws in (1, 30):
        ms, gflop = _cost(partial(model.generate, draws=draws), key, jax.device_put(histories[:1]))
        seconds = median_seconds(partial(model.predict, histories, draws=draws))
        label = f"jchgen, {draws} draw(s)"
        results.add("forecast_fast", label, horizon_ms=ms, gflop=gflop, per_second=batch / seconds)
    stream, frames = model.stream(), iter(model.config.synthetic.held_out("test", 1, 5000)[0])
    seconds = median_seconds(lambda: stream.push(next(frames)), 1.0, warm_ups=model.config.history)
    results.add("forecast_fast", "jchgen, stream to NumPy", horizon_ms=1e3 * seconds)


def _rollout(results: Results, name: str, config: RolloutConfig, step_counts: Any) -> None:
    key = jax.random.key(0)
    variables = jax.jit(partial(initial_variables, config, GRID))(key)
    frame = jax.random.normal(key, (1, *GRID, 2))
    memory = config.encode_with(
        variables, "step", config.encode_with(variables, "empty", frame), frame
    )
    encoder_ms, encoder_gflop = _cost(
        lambda weights, memory, frame: config.encode_with(weights, "step", memory, frame),
        variables,
        memory,
        frame,
    )
    generator_ms, generator_gflop = _cost(
        partial(config.next_frame, steps=1), variables, key[None], memory
    )
    for steps in step_counts:
        roll = partial(config.roll_out, horizon=config.horizon, steps=steps)
        results.add(
            name,
            f"jchgen, {steps} step(s)",
            frame_ms=_cost(roll, variables, key[None], memory)[0] / config.horizon,
            encoder_ms=encoder_ms,
            generator_ms=generator_ms,
            encoder_gflop=encoder_gflop,
            generator_gflop=generator_gflop,
        )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
