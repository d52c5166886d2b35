"""Recover real channels from few noisy pilots, with a twin as the prior and in the usual ways."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Complex, Float

from jchgen.base.console import progress
from jchgen.base.errors import UserError
from jchgen.data.dataset import Dataset, gain_db, row_count, take
from jchgen.downstream import estimators
from jchgen.downstream.estimators import Covariance
from jchgen.downstream.real_data import test_samples
from jchgen.downstream.settings import Estimation
from jchgen.radio.beamspace import codebook
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.radio.pilots import Channel, Pilots
from jchgen.site.estimation import for_each_user
from jchgen.site.neighbours import NeighbourSearch
from jchgen.site.runs import SiteRun, by_training_set, checked_index, load_runs

NEAREST_USERS, MOST_SITE_USERS = 8, 128

Channels = Complex[np.ndarray, "n ue bs subcarriers"]
Case = tuple[float, float]
"""The SNR in dB, and the share of the beams and of the subcarriers that have pilots."""


@dataclass(frozen=True)
class Result:
    name: str
    group: int
    """Results of one group come from the same training samples."""
    is_run: bool
    errors: dict[Case, Float[np.ndarray, " users"]]
    """Each user's squared error, over its channel's power."""


def compare(
    folders: Sequence[Path], data: Dataset[Site] | None, settings: Estimation
) -> list[Result]:
    runs = load_runs(folders, data)
    for run in runs:
        if not run.model.is_twin or run.subcarrier is not None:
            raise UserError(
                f"{run.name} cannot be a prior here. That takes a run of site_fast, and test "
                "channels and other runs that have its subcarriers."
            )
    site, rng = runs[0].site, np.random.default_rng(settings.seed)
    test = test_samples(runs, checked_index(data, runs) if data else None, None)
    test = take(test, rng.permutation(row_count(test))[: settings.users])
    truth = _with_subcarriers(test["channels"])
    error_m = settings.position_error * runs[0].model.site_map.span.max()
    rough = test["positions"].copy()
    rough[:, :2] += rng.normal(size=(len(rough), 2)) * error_m / 2**0.5

    cases = [(snr, share) for share in settings.observed for snr in settings.snr_db]
    groups, results = by_training_set(runs), []
    with progress("estimating", len(cases) * (len(runs) + 4 * len(groups))) as bar:
        for number, group in enumerate(groups):
            suffix = f" (samples of {group[0].name})" * (len(groups) > 1)
            ways: list[tuple[str, bool, Callable[..., Channels]]]
            ways = [(x.name, True, partial(_by_twin, x, rough, error_m)) for x in group]
            ways += [(name + suffix, False, way) for name, way in _baselines(group[0], rough)]
            for name, is_run, way in ways:
                errors = {}
                for case in cases:
                    made = way(*_measured(site, truth, case, settings.seed))
                    errors[case] = 10 ** ((gain_db(made - truth) - gain_db(truth)) / 10)
                    bar.advance(1)
                results.append(Result(name, number, is_run, errors))
    return results


def _with_subcarriers(channels: np.ndarray) -> Channels:
    return channels.reshape(*channels.shape[:3], -1)


def _measured(
    site: Site, truth: Channels, case: Case, seed: int
) -> tuple[list[Pilots], np.ndarray]:
    """Each user has pilots on random beams, at random subcarriers. Also its noise's power."""
    (snr_db, share), rng, pilots = case, np.random.default_rng(seed), []
    noise = 10 ** ((gain_db(truth) - snr_db) / 10)
    for channel, power in zip(truth, noise, strict=True):
        observed = np.zeros(channel.shape, bool)
        live = np.arange(channel.shape[1]), np.flatnonzero(channel.any(axis=(0, 1)))
        beams, tones = (rng.permutation(x)[: max(round(share * len(x)), 1)] for x in live)
        observed[:, beams[:, None], tones] = True
        given = codebook(site.panels.bs).T @ channel
        given += rng.normal(size=(*channel.shape, 2)) @ [1, 1j] * (power / 2) ** 0.5
        pilots.append(Pilots(site, (given * observed).astype(np.complex64), observed, beams=True))
    return pilots, noise


def _by_twin(
    run: SiteRun, rough: np.ndarray, error_m: float, pilots: list[Pilots], _: np.ndarray
) -> Channels:
    shape = (len(pilots), *run.site.channel_shape)
    given, observed = (
        np.reshape([getattr(x, part) for x in pilots], shape) for part in ("given", "observed")
    )
    options = {"beams": True, "position_error_m": error_m, "antenna_order": OUR_ORDER}
    return _with_subcarriers(run.model.estimate(given, observed, rough, **options))  # type: ignore[arg-type]


def _baselines(run: SiteRun, rough: np.ndarray) -> Iterator[tuple[str, Callable[..., Channels]]]:
    users, places = _with_subcarriers(run.samples["channels"]), run.samples["positions"]
    shared = np.s_[:, : min(places.shape[1], rough.shape[1])]
    nearest = NeighbourSearch(places[shared]).nearest(rough[shared], NEAREST_USERS)[1]
    of_site = Covariance.of(users[:: -(-len(users) // MOST_SITE_USERS)])

    def each(
        one: Callable[[Pilots, float, int], Channel], pilots: list[Pilots], noise: np.ndarray
    ) -> Channels:
        return np.stack(for_each_user(lambda n: one(pilots[n], noise[n], n), len(pilots)))

    ways: dict[str, Callable[[Pilots, float, int], Channel]] = {
        "least squares": lambda pilots, noise, _: estimators.least_squares(pilots),
        "LMMSE, site": lambda pilots, noise, _: estimators.lmmse(pilots, noise, of_site),
        "LMMSE, nearest users": lambda pilots, noise, user: estimators.lmmse(
            pilots, noise, Covariance.of(users[nearest[user]])
        ),
        "OMP": lambda pilots, noise, _: estimators.omp(pilots, noise),
    }
    return ((name, partial(each, one)) for name, one in ways.items())
