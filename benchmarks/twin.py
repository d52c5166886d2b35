"""The wideband twin: all that it gives, how it is fitted, and how both grow with the job."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import turns
from benchmarks.programs import sampling as program
from benchmarks.programs import wideband_model, wideband_users
from benchmarks.results import Results, summary
from benchmarks.timing import profile, timed
from jchgen.base.devices import on_cpu
from jchgen.radio.band import Band
from jchgen.radio.joint_extraction import extract_jointly
from jchgen.radio.panels import Panel
from jchgen.radio.subcarriers import even_grid
from jchgen.site.model import SiteModel
from jchgen.site.twin.links import PATHS

NAME, FRAMES, ESTIMATES = "site_fast, wideband", 16, 32
KINDS: dict[str, dict[str, Any]] = {
    "": {},
    " consistent": {"consistent": True},
    " paths": {"output": "paths"},
    " best guess": {"output": "best guess"},
}
FEW_USERS = 20


def sampling(results: Results) -> None:
    users = FEW_USERS if results.small else 200
    model = wideband_model(users)
    batch = 8 if results.small else model.full_batch
    batches = 64 if on_cpu() and not results.small else 1
    positions = model.draw_positions(batch * batches)
    results.add(f"{NAME}, on the device", **profile(results, program(model, 1), 1))
    calls = model.sample, partial(model.sample, consistent=True), model.paths, model.best_guess
    for (kind, settings), call in zip(KINDS.items(), calls, strict=True):
        figures = profile(results, program(model, batch, **settings), batch)
        results.add(f"{NAME}{kind}, on the device", **figures)
        results.add(f"{NAME}{kind}, to NumPy", **timed(partial(call, positions), len(positions)))

    each = max(batch // FRAMES, 1)
    tracks = model.draw_tracks(each * batches, FRAMES, 1e-3, (3, 30))
    figures = profile(results, program(model, each, frames=FRAMES), each * FRAMES)
    results.add(f"{NAME} sequences, on the device", **figures)
    figures = timed(partial(model.sequences, tracks), len(tracks) * FRAMES)
    results.add(f"{NAME} sequences, to NumPy", **figures)
    _estimation(results, model, users)


def _estimation(results: Results, model: SiteModel, first: int) -> None:
    """From a random quarter of the values at 10 dB, of users that the model did not see."""
    rng, users = np.random.default_rng(0), wideband_users(first + ESTIMATES).arrays()
    channels, positions = users["channels"][first:], users["positions"][first:]
    level = np.sqrt(np.mean(abs(channels) ** 2, axis=(1, 2, 3), keepdims=True) / 20)
    pilots = channels + level * (rng.normal(size=(*channels.shape, 2)) @ [1, 1j])
    beams, tones = (rng.permutation(count) < count // 2 for count in channels.shape[2:])
    observed = np.broadcast_to(np.outer(beams, tones), channels.shape)
    figures = timed(partial(model.estimate, pilots, observed, positions), ESTIMATES)
    results.add(f"{NAME} estimates, from NumPy", **figures)


def growth(results: Results) -> None:
    """A small job, and then ten times its positions, subcarriers, users or antennas."""
    users = wideband_users(FEW_USERS)
    band, channels = Band(users.info.subcarriers_hz), users.arrays()["channels"]
    extract = partial(extract_jointly, users.info, band, channels, PATHS)
    results.add("Finding the paths of a user", **timed(extract, FEW_USERS))

    def draws(work: str, model: SiteModel, count: int = 512, **options: Any) -> None:
        sample = partial(model.sample, model.draw_positions(count), **options)
        results.add(f"Draws, {work}", **timed(sample, count))

    def fitted(work: str, count: int, **panels: Panel) -> SiteModel:
        fit = partial(wideband_model, count, **panels)
        # The first fit of a shape compiles, and the number of users is no part of the shape.
        if count == FEW_USERS:
            fit()
        model, figures = _once(fit, count)
        results.add(f"Fitting, {work}", **figures)
        return model

    small = fitted(plain := "20 users of 4×32×64", FEW_USERS)
    draws(plain, small)
    draws("10 times the positions", small, 5120)
    draws("10 times the subcarriers", small, subcarriers_hz=even_grid(640, 36e3))
    draws(work := "10 times the users", fitted(work, 10 * FEW_USERS))
    draws(work := "10 times the antennas", fitted(work, FEW_USERS, bs_panel=Panel(8, 40)))


def _once(work: Callable[[], SiteModel], batch: int) -> tuple[SiteModel, dict[str, float]]:
    with turns.alone():
        started = time.perf_counter()
        return work(), summary([time.perf_counter() - started], batch)


def sionna(results: Results) -> None:
    """uv makes the peer's environment, which takes TensorFlow."""
    here = Path(__file__).parent
    uv = shutil.which("uv") or here.parent / ".uv/bin/uv"
    words = [uv, "run", "--quiet", "--script", here / "sionna_uma.py", "64", "256"]
    with turns.alone():
        printed = subprocess.check_output(words, text=True).splitlines()[-1]
    for batch, seconds in json.loads(printed).items():
        results.add("UMa, wideband, to NumPy", "Sionna under XLA", **summary(seconds, int(batch)))
