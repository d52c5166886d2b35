"""Prediction with every predictor."""

import itertools
from dataclasses import replace
from functools import partial

import jax

import jchgen
from benchmarks.programs import Program, config_of, forecast_model, histories, prediction
from benchmarks.results import Results, per_step
from benchmarks.timing import profile, timed
from jchgen.base import devices
from jchgen.forecast.autoregressive import Sizes
from jchgen.forecast.model import ForecastModel

# The paper times one, and scores with 30.
DRAWS = (1, 30)


def fast(results: Results) -> None:
    model, many = jchgen.load("pretrained"), 64 if devices.on_cpu() else 4096
    if results.small:
        model, many = forecast_model(config_of("forecast_fast", small=True)), 1
    rows = histories(model, many)
    for draws in DRAWS:
        name = f"forecast_fast, {draws} draw(s)"
        results.add(f"{name}, on the device", **profile(results, prediction(model, 1, draws), 1))
        results.add(f"{name}, to NumPy", **timed(partial(model.predict, rows, draws=draws), many))
    stream = model.stream()
    frames = itertools.cycle([*rows[0], *rows[0, ::-1]])
    figures = timed(lambda: stream.push(next(frames)), 1, warm_ups=model.config.history)
    results.add("forecast_fast, stream to NumPy", **figures)


def frames(results: Results, name: str) -> None:
    model = forecast_model(config_of(name, results.small))
    for draws in DRAWS:
        _frame(results, f"{name}, a frame", model, draws)
    predict = partial(model.predict, histories(model, 1), draws=1)
    results.add(f"{name}, history and horizon, to NumPy", **timed(predict, 1))


def other_sizes(results: Results) -> None:
    shipped = jchgen.load("pretrained")
    # Its weights fit any grid.
    wide = ForecastModel.of(replace(shipped.family, grid=(64, 64)), shipped.variables)
    figures = profile(results, prediction(wide, 1, 1), 1)
    results.add("forecast_fast, 64×64 frames, on the device", **figures)
    for width in (24, 48):
        model = forecast_model(replace(config_of("forecast_meanflow"), network=Sizes(width)))
        _frame(results, f"forecast_meanflow, width {width}, a frame", model, 1)


def _frame(results: Results, work: str, model: ForecastModel, draws: int) -> None:
    """The loop of `predict` that follows the history, with the weights that it has."""
    config, family, weights = model.config, model.family, model.weights
    memory = devices.compiled(family.encode)(weights, histories(model, draws)[:, :1])
    roll_out = devices.compiled(family.roll_out, static_argnums=(3, 4))
    arrays = weights, jax.random.split(jax.random.key(0), draws), memory
    loops = config.horizon if config.method.steps == 1 else 0  # two nested loops have no count
    program = Program(roll_out, arrays, (config.horizon, family.steps))
    figures = profile(results, program, draws * config.horizon, loops)
    results.add(work, **per_step(figures, config.horizon))
