"""The rival training sets. All arms of one group start from the same real samples."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

import numpy as np

from jchgen.base.console import progress
from jchgen.data.dataset import Dataset, row_count
from jchgen.data.pipeline import Feed, Prepare, Round
from jchgen.downstream.real_data import Channels, RealData
from jchgen.downstream.settings import Comparison
from jchgen.radio.panels import Site
from jchgen.site.evaluation.baselines import Neighbours
from jchgen.site.runs import SiteRun, by_training_set

Kind = Literal["scarce", "all", "generator", "free", "stochastic"]
# Wideband channels are made this many values at a time, as only their view is kept.
CHUNK_VALUES = 2**23


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    kind: Kind
    group: str | None
    """Its real samples. None for `all real`, which every group is compared with."""
    real: int
    channels: Channels
    family: str
    """The name, but with a generator's network and method in place of its folder."""
    pretraining: Channels | None = None
    """Takes the first half of the updates."""

    def rounds(
        self, site: Site, prepare: Prepare, batch_size: int, steps: int, seed: int
    ) -> Iterator[Round]:
        def feed(channels: Channels) -> Feed:
            dataset = Dataset[Site].in_memory(self.name, site, {"channels": channels})
            return Feed.of_all(dataset, prepare, batch_size, seed)

        main = feed(self.channels)
        if self.pretraining is None:
            return main.rounds(0)
        first_half = islice(feed(self.pretraining).rounds(0), steps // main.steps // 2)
        return chain(first_half, main.rounds(0))


def make_arms(real_data: RealData, settings: Comparison, pretrain: bool) -> list[Arm]:
    arms = []
    families = {f"+ {run.name}": f"+ {run.model.name}" for run in real_data.runs}
    groups = by_training_set(real_data.runs)
    sizes = [row_count(runs[0].samples) for runs in groups]
    for runs, size in zip(groups, sizes, strict=True):
        group = f"{size:,} real samples" + f" of {runs[0].name}" * (sizes.count(size) > 1)
        real = real_data.view(runs[0].samples["channels"])
        arms.append(Arm("scarce real", "scarce", group, size, real, "scarce real"))
        if size >= settings.total:
            continue
        for name, kind, more in _fillings(real_data, runs, real, settings):
            filled = np.concatenate([real, more])
            arms.append(Arm(name, kind, group, size, filled, families.get(name, name)))
        if pretrain and real_data.stochastic:
            name, first = "3GPP, then fine-tuned", real_data.stochastic["channels"]
            arms.append(Arm(name, "stochastic", group, size, real, name, first))
    if real_data.all_real:
        everything = real_data.all_real["channels"]
        arms.append(Arm("all real", "all", None, len(everything), everything, "all real"))
    return arms


def _fillings(
    real_data: RealData, runs: list[SiteRun], real: Channels, settings: Comparison
) -> Iterator[tuple[str, Kind, Channels]]:
    site, count = real_data.site, settings.total - len(real)
    rng, rows = (
        np.random.default_rng(settings.seed),
        max(CHUNK_VALUES // math.prod(site.channel_shape), 1),
    )
    places = runs[0].model.draw_positions(count, seed=settings.seed)

    def viewed(make: Callable[[np.ndarray, int], np.ndarray]) -> Channels:
        made = (make(places[first : first + rows], first) for first in range(0, count, rows))
        return np.concatenate(list(map(real_data.view, made)))

    def generated(run: SiteRun) -> Channels:
        def sample(where: np.ndarray, first: int) -> np.ndarray:
            return run.sample(
                where, seed=settings.seed, first=first, on_progress=lambda n: bar.reach(first + n)
            )

        with progress(f"sampling {run.name}", count) as bar:
            return viewed(sample)

    for run in runs:
        yield f"+ {run.name}", "generator", generated(run)

    repeated = real[np.arange(count) % len(real)]
    phase = np.exp(2j * np.pi * rng.random((count, 1, 1))).astype(np.complex64)
    yield "+ random phase", "free", repeated * phase

    power: np.ndarray = (abs(repeated.astype(np.complex128)) ** 2).mean(axis=(1, 2), keepdims=True)
    noise = rng.normal(size=(*repeated.shape, 2)) @ np.array([1, 1j])
    noise *= np.sqrt(power * 10 ** (-settings.augment_snr_db / 10) / 2)
    yield "+ noise", "free", (repeated + noise).astype(np.complex64)

    if (own := runs[0].site).bs_position is not None:
        neighbours = Neighbours(own, runs[0].samples)
        yield "+ re-steered", "free", viewed(lambda where, _: neighbours.resteered(where)) * phase
    if real_data.stochastic:
        channels = real_data.stochastic["channels"]
        yield "+ 3GPP", "stochastic", channels[rng.permutation(len(channels))[:count]]
