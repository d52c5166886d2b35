"""Sampling with every site model, beside the paper's U-Net in PyTorch.

Weights are untrained, which does not change the time. jchgen's times run from noise to complex
channels at physical scale, and the peer's only to a beamspace image.
"""

import importlib
from functools import partial

import jax
import numpy as np

from benchmarks.results import Results
from benchmarks.timing import profile, timed
from jchgen.base.devices import on_cpu
from jchgen.data.dataset import Columns
from jchgen.radio.panels import Panel, Site
from jchgen.radio.steering import direct_path
from jchgen.site.codec import Codec
from jchgen.site.flow import FlowGenerator
from jchgen.site.model import SiteModel
from jchgen.site.paths.atlas import survey
from jchgen.site.paths.config import PathConfig
from jchgen.site.paths.generator import Atlas, PathGenerator
from jchgen.site.paths.lookup import Lookup
from jchgen.site.site_map import SiteMap
from jchgen.site.stored import Blueprint
from jchgen.tasks import load_config

BS = (0.0, 0.0, 20.0)
PAPER_SITE = Site(Panel(4, 8), Panel(2, 2), BS)
OTHER_SITES = (Site(Panel(1, 16), Panel(1, 1), BS), Site(Panel(16, 16), Panel(2, 2), BS))


def run(results: Results, torch: bool) -> None:
    peer = importlib.import_module("benchmarks.torch_site") if torch else None
    timers = {compiled: peer.sampling_timer(compiled) for compiled in (False, True) if peer}
    for name in ("site_fast", "site_meanflow", "cfmm", "cddim"):
        model, of_paper = untrained(name, PAPER_SITE), name in ("cfmm", "cddim")
        largest = model.full_batch // jax.local_device_count()
        # 100 is the paper's batch, which would take minutes on a CPU.
        for batch in sorted({1, largest, *([] if of_paper and on_cpu() else [100])}):
            results.add(f"{name}, on the device", **_on_device(results, model, batch))
            for compiled, timer in timers.items() if of_paper else ():
                figures = timer(model.config.method.kind, model.config.method.steps, batch)
                results.add(f"{name}, on the device", peer.torch_tools.name(compiled), **figures)
        for count in (1, (2 if of_paper else 32) * model.full_batch):
            sample = partial(model.sample, model.draw_positions(count))
            results.add(f"{name}, to NumPy", **timed(sample, count))
        if name == "site_fast":
            batches = model.batches(model.full_batch)
            results.add(f"{name}, iterator", **timed(partial(next, batches), model.full_batch))
        for site in OTHER_SITES if name != "cddim" else ():  # whose network is cfmm's
            model, (ue, bs) = untrained(name, site), site.channel_shape
            for batch in (1, model.full_batch // jax.local_device_count()):
                results.add(f"{name}, {ue}×{bs} antennas", **_on_device(results, model, batch))


def two_ray_samples(site: Site, count: int) -> Columns:
    positions = np.random.default_rng(0).uniform((5, -90, 1.5), (90, 90, 1.5), (count, 3))
    direct, mirrored = (direct_path(site, positions * (1, 1, z) - BS) for z in (1, -1))
    return {"channels": (direct + mirrored / 2).astype(np.complex64), "positions": positions}


def untrained(name: str, site: Site) -> SiteModel:
    config, samples = load_config(name), two_ray_samples(site, 200)
    site_map = SiteMap.fit(site, samples)
    if isinstance(config, PathConfig):
        places = site_map.to_local(samples["positions"])
        surveyed = survey(site, None, places, samples["channels"], config.paths)
        atlas = Atlas(*surveyed, Lookup.fit(places, config.neighbours))
        generator = PathGenerator(config, site, atlas)
    else:
        generator = FlowGenerator(config, Codec(site, site_map, config.representation))
    variables = jax.device_get(jax.jit(generator.initialise)(jax.random.key(0)))
    return SiteModel(Blueprint(config, site, site_map, generator), variables)


def _on_device(results: Results, model: SiteModel, batch: int) -> dict[str, float]:
    inputs = jax.random.key(0), model.draw_positions(batch).astype(np.float32)
    return profile(results, model.generate, *inputs, batch=batch, loops=model.generator.steps)
