"""Every sampler, predictor and training step, compiled for an H100. These are counts, not times."""

from functools import partial
from typing import Any

import jax

from benchmarks import programs
from benchmarks.accelerators import Build, count_for_h100
from benchmarks.programs import Program, config_of
from benchmarks.results import Results
from jchgen.tasks import SHIPPED_CONFIGS

CONFIGS = sorted(path.stem for path in SHIPPED_CONFIGS.glob("*.py"))


def _sampling(name: str, full: bool, _: Any) -> Program:
    model = programs.site_model(config_of(name))
    return programs.sampling(model, model.full_batch if full else 1)


def _wideband(_: Any) -> Program:
    model = programs.wideband_model(20)
    return programs.sampling(model, model.full_batch)


def _prediction(name: str, draws: int | None, _: Any) -> Program:
    return programs.prediction(programs.forecast_model(config_of(name)), 1, draws)


def _training(name: str, device: Any) -> Program:
    stepper, batch = programs.training(config_of(name), device)
    return programs.dispatch(stepper, jax.eval_shape(stepper.initial_state), batch)


def _every_program() -> dict[str, Build]:
    builds: dict[str, Build] = {}
    for name in CONFIGS:
        if config_of(name).task == "site":
            builds[f"{name}, one channel"] = partial(_sampling, name, False)
            builds[f"{name}, a full batch"] = partial(_sampling, name, True)
        else:
            builds[f"{name}, one point forecast"] = partial(_prediction, name, None)
            builds[f"{name}, 30 draws"] = partial(_prediction, name, 30)
        builds[f"{name}, a training step"] = partial(_training, name)
    builds["site_fast, a full wideband batch"] = _wideband
    for name in ("CRNet", "aligner"):
        builds[f"{name}, a step of 32 models"] = lambda _, n=name: programs.downstream_dispatch(n)
    return builds


PROGRAMS = _every_program()


def run(results: Results) -> None:
    for work, build in PROGRAMS.items():
        results.add(work, **count_for_h100(build))
