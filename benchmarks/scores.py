"""Train a model for as long as its item lasts, and score it. The data is jchgen's own."""

import os
import signal
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.programs import config_of
from benchmarks.results import Results
from jchgen.data.built_in import narrowband_site
from jchgen.forecast.evaluation import scoring as forecast_evaluation
from jchgen.site.evaluation import scoring as site_evaluation
from jchgen.tasks import train
from jchgen.training.checkpoints import Checkpoints

TRAIN_SIZE = 200
SNR_DB = 20.0
# Of an item's time: what is kept for scoring, and what the updates get of the rest.
SCORING_SHARE, UPDATES_SHARE = 0.25, 0.5
# Where no step has been timed. An H100 needs 7 TFLOP for a step of the predictor.
GUESSED_STEPS_PER_SECOND = 50


def site(results: Results, name: str) -> None:
    # 500 users choose the checkpoint, and 750 others are scored.
    holdout = 0.01 if results.small else 0.5
    config = replace(config_of(name, results.small), train_size=TRAIN_SIZE, holdout=holdout)
    with tempfile.TemporaryDirectory() as folder:
        spent = _train(results, name, config, config.total_steps(TRAIN_SIZE), run := Path(folder))
        draws = 2 if results.small else site_evaluation.DEFAULT_DRAWS
        scored = site_evaluation.evaluate([run], None, draws=draws, steps=[], seed=0)
    for by, result in (("jchgen", scored.runs[0]), ("random neighbour", scored.baselines[-1])):
        scores = {key: result.scores["all"][key] for key in ("energy", "cosine", "rank_w1")}
        results.add(name, by, **scores, **(spent if by == "jchgen" else {}))


def forecast(results: Results, name: str) -> None:
    config = config_of(name, results.small)
    with tempfile.TemporaryDirectory() as folder:
        spent = _train(results, name, config, config.steps, run := Path(folder))
        draws = 2 if results.small else forecast_evaluation.DEFAULT_DRAWS
        settings = {"snrs_db": [SNR_DB], "draws": draws, "steps": [], "seed": 0}
        scores = (
            forecast_evaluation.evaluate([run], None, **settings).runs[0].scores[f"{SNR_DB:g} dB"]
        )
    results.add(name, **spent, **{key: scores[key] for key in ("nmse_db", "coverage90_linear")})


def _train(results: Results, name: str, config: Any, most: int, run: Path) -> dict[str, float]:
    """The schedule is fitted to the time. If it overruns, the best weights so far are scored."""
    started = time.time()
    seconds = (1 - SCORING_SHARE) * (results.deadline - started)
    twin = "cfmm" if name == "cddim" else name  # their steps cost the same
    samples_per_second = results.best_rate("training", f"{twin}, a step")
    rate = (
        samples_per_second / config.batch_size if samples_per_second else GUESSED_STEPS_PER_SECOND
    )
    steps = max(min(most, int(rate * UPDATES_SHARE * seconds), 4 if results.small else most), 1)
    data = narrowband_site() if config.task == "site" else None
    stop = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    stop.start()
    try:
        with suppress(KeyboardInterrupt):
            train(replace(config, steps=steps) if steps < most else config, data, run)
    finally:
        stop.cancel()
    made = Checkpoints(run).steps()
    if not made:
        raise SystemExit(f"{name} made no update in {seconds:.0f} s.")
    return {"steps": made[0], "minutes": (time.time() - started) / 60}
