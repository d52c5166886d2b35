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
STREAM_FRAMES = 10_000
OTHER_GRIDS = ((64, 64), (256, 1024))


def fast(results: Results, draws: str) -> None:
    model, many = _default(results), 1 if results.small else 64 if devices.on_cpu() else 1024
    name, program = f"forecast_fast, {draws} draw(s)", prediction(model, 1, int(draws))
    results.add(f"{name}, on the device", **profile(results, program, 1))
    predict = partial(model.predict, histories(model, many), draws=int(draws))
    results.add(f"{name}, to NumPy", **timed(predict, many))


def stream(results: Results) -> None:
    model = _default(results)
    (history,), live = histories(model, 1), model.stream()
    # Its tones go on for longer than any timing, so that no frame looks like a fault.
    turn = history[1] / history[0]
    frames = itertools.cycle([history[0] * turn**frame for frame in range(STREAM_FRAMES)])
    figures = timed(lambda: live.push(next(frames)), 1, warm_ups=model.config.history)
    results.add("forecast_fast, stream to NumPy", **figures)


def _default(results: Results) -> ForecastModel:
    small = config_of("forecast_fast", small=True)
    return forecast_model(small) if results.small else jchgen.load("pretrained")


def frames(results: Results, name: str) -> None:
    model = forecast_model(config_of(name, results.small))
    for draws in DRAWS:
        _frame(results, f"{name}, a frame", model, draws)
    predict = partial(model.predict, histories(model, 1), draws=1)
    results.add(f"{name}, history and horizon, to NumPy", **timed(predict, 1))


def other_sizes(results: Results) -> None:
    shipped = jchgen.load("pretrained")
    for grid in OTHER_GRIDS:
        wide = ForecastModel.of(replace(shipped.family, grid=grid), shipped.variables)
        figures = profile(results, prediction(wide, 1, 1), 1)
        results.add("forecast_fast, {}×{:,} frames, on the device".format(*grid), **figures)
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
