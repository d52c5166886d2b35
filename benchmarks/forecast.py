"""Every predictor, beside the paper's network in PyTorch. The paper's have random weights."""

import importlib
import itertools
from dataclasses import replace
from functools import partial

import jax
import numpy as np

import jchgen
from benchmarks.results import Results, per_step
from benchmarks.timing import profile, timed
from jchgen.base.devices import on_cpu
from jchgen.forecast.model import ForecastModel, initial_variables
from jchgen.forecast.rollout import RolloutConfig, Sizes
from jchgen.tasks import load_config

GRID = (16, 16)


def run(results: Results, torch: bool) -> None:
    _fast(results)
    for width in (24, 48, 32):
        config = replace(load_config("forecast_meanflow"), network=Sizes(width))
        _rollout(results, f"forecast_meanflow, width {width}", config, parts=width == 32)
    for compiled in (False, True) if torch else ():
        peer = importlib.import_module("benchmarks.torch_forecast")
        work = "forecast_meanflow, width 32, a frame"
        results.add(work, peer.torch_tools.name(compiled), **peer.time_frame(compiled))
    _rollout(results, "forecast_diffusion, 3 steps", load_config("forecast_diffusion"))


def _fast(results: Results) -> None:
    model, key, many = jchgen.load("pretrained"), jax.random.key(0), 64 if on_cpu() else 4096
    histories = model.config.synthetic.held_out("test", many, model.config.history)
    for draws in (1, 30):
        name, generate = f"forecast_fast, {draws} draw(s)", partial(model.generate, draws=draws)
        for batch in (1,) if on_cpu() else (1, 256):
            figures = profile(results, generate, key, histories[:batch], batch=batch)
            results.add(f"{name}, on the device", **figures)
        predict = partial(model.predict, histories, draws=draws)
        results.add(f"{name}, to NumPy", **timed(predict, many))
    # The shipped weights fit any grid. Each repeat of a frame keeps it within the band.
    wide = ForecastModel(model.config, (64, 64), model.variables)
    figures = profile(results, wide.generate, key, np.tile(histories[:1], (4, 4)), batch=1)
    results.add("forecast_fast, 64×64 frames, on the device", **figures)
    stream = model.stream()
    frames = itertools.cycle([*histories[0], *histories[0, ::-1]])
    figures = timed(lambda: stream.push(next(frames)), 1, warm_ups=model.config.history)
    results.add("forecast_fast, stream to NumPy", **figures)


def _rollout(results: Results, name: str, config: RolloutConfig, parts: bool = False) -> None:
    key = jax.random.key(0)
    weights = jax.jit(partial(initial_variables, config, GRID))(key)
    frame = jax.random.normal(key, (1, *GRID, 2))
    memory = config.encode_with(weights, "empty", frame)

    def encode(weights: dict, memory: tuple) -> tuple:
        return config.encode_with(weights, "step", memory, frame)

    roll = partial(config.roll_out, horizon=config.horizon, steps=None)
    inputs, frames = (weights, key[None], memory), config.horizon
    figures = profile(results, roll, *inputs, batch=frames, loops=frames)
    if config.method.steps > 1:  # its inner loop is counted once
        del figures["mflop_each"], figures["of_limit"]
    results.add(f"{name}, a frame", **per_step(figures, frames))
    if parts:
        results.add(f"{name}, encoder", **profile(results, encode, weights, memory, batch=1))
        generate = partial(config.next_frame, steps=1)
        results.add(f"{name}, generator", **profile(results, generate, *inputs, batch=1))
