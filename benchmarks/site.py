"""Sampling with every site model.

jchgen's times run from a seed to complex channels at physical scale, and the peer's only from noise
to a beamspace image.
"""

from functools import partial

import jax

from benchmarks.programs import BS, config_of, site_model
from benchmarks.programs import sampling as program
from benchmarks.results import Results
from benchmarks.timing import profile, timed
from jchgen.base.devices import on_cpu
from jchgen.radio.panels import Panel, Site
from jchgen.site.model import SiteModel

OTHER_SITES = (Site(Panel(1, 16), Panel(1, 1), BS), Site(Panel(16, 16), Panel(2, 2), BS))


def paper_count(results: Results) -> int:
    """The channels that we and the peer make in one call, with the paper's network."""
    return 8 if results.small else 64 if on_cpu() else 4096


def sampling(results: Results, name: str) -> None:
    model = site_model(config_of(name, results.small))
    count = paper_count(results) if name in ("cfmm", "cddim") else 32 * model.full_batch
    if not on_cpu():
        count = min(count, 4 * model.full_batch)
    _on_device(results, f"{name}, on the device", model)
    for rows in (1, count):
        sample = partial(model.sample, model.draw_positions(rows))
        # A call of several seconds needs no warm-up, as its program has just run.
        warm_ups = int(name != "cddim" or not on_cpu())
        results.add(f"{name}, to NumPy", **timed(sample, rows, warm_ups=warm_ups))
    if name == "site_fast":
        batches = model.batches(model.full_batch)
        results.add(f"{name}, iterator", **timed(partial(next, batches), model.full_batch))
        results.add("draw_positions", **timed(partial(model.draw_positions, 2**22), 2**22))


def usual_graphs(results: Results) -> None:
    """What CUDA graphs with convolutions and loops gain."""
    if results.small or not on_cpu():
        model = site_model(config_of("cfmm", results.small))
        results.add("cfmm, in XLA's usual graphs", **profile(results, program(model, 1), 1))


def other_panels(results: Results) -> None:
    for name in ("site_fast", "site_meanflow", "cfmm"):
        for site in OTHER_SITES:
            work = "{}, {}×{} antennas".format(name, *site.channel_shape)
            _on_device(results, work, site_model(config_of(name), site))


def _on_device(results: Results, work: str, model: SiteModel) -> None:
    largest = paper_count(results) if results.small else model.full_batch
    for batch in (1, max(largest // jax.local_device_count(), 2)):
        figures = profile(results, program(model, batch), batch, model.family.steps or 1)
        results.add(work, **figures)
