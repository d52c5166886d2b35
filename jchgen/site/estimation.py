"""A channel from few noisy pilots, with the paths that a twin expects there as its prior.

It is sparse Bayesian learning (Tipping, 2001). Each candidate path has a Gaussian gain, whose
variance starts at the twin's and then follows the pilots. Paths that the twin did not expect are
added from what the others leave.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Float
from scipy import linalg
from threadpoolctl import threadpool_limits

from jchgen.base.threads import CORES, in_threads
from jchgen.radio.extraction import apertures
from jchgen.radio.paths import Paths
from jchgen.radio.pilots import Channel, Pilots

DRAWS, MOST_EXPECTED = 8, 128
ROUNDS, UPDATES, PEAKS_PER_ROUND = 5, 2, 4
# The twin's variance counts as this many observations of a gain.
PRIOR_WEIGHT = 2
# A new path comes with copies this share of the resolution away, which let it leave its grid.
NUDGE = 0.25
TIMINGS_PER_TAP = 8
# A draw counts by this power of how well it matches the pilots.
MATCH_POWER = 2
# Pilots that miss the expected beams are taken to see this share of the mean power at least.
LEAST_SEEN = 0.7
# Shares of the power: that which a new path is expected to have, and floors.
NEW_SHARE, LEAST_SIGNAL, LEAST_NOISE = 0.002, 0.01, 1e-6


class _Belief(NamedTuple):
    gains: Complex[np.ndarray, " paths"]
    variances: Float[np.ndarray, " paths"]
    noise: float


def estimate_all(pilots: Sequence[Pilots], draws: Paths) -> list[Channel]:
    """`draws` has `DRAWS` rows for each user in turn."""

    def one(user: int) -> Channel:
        rows = np.s_[user * DRAWS : (user + 1) * DRAWS]
        return estimate(pilots[user], jax.tree.map(operator.itemgetter(rows), draws))

    return for_each_user(one, len(pilots))


def for_each_user(one: Callable[[int], Channel], users: int) -> list[Channel]:
    with threadpool_limits(1):  # the matrices are small, so each core takes its own users
        return list(in_threads(one, range(users), CORES))


def estimate(pilots: Pilots, expected: Paths) -> Channel:
    """`expected` are the paths of `DRAWS` draws, as [draws, paths]."""
    scale = np.sqrt(np.mean(abs(pilots.values) ** 2))
    if not scale:
        return np.zeros(pilots.given.shape, complex)
    values = pilots.values / scale
    paths, prior = _prior(pilots, expected)
    waves = pilots.waves(paths)
    # The pilots may be at any scale, so what is not noise in them gives the channel's power.
    seen = max(np.mean(abs(waves) ** 2, axis=0) @ prior, LEAST_SEEN)
    belief = _Belief(0j * prior, prior / (2 * seen), 0.5)
    for number in range(ROUNDS):
        products, matched = waves.conj().T @ waves, waves.conj().T @ values
        for _ in range(UPDATES):
            power = max(1 - belief.noise, LEAST_SIGNAL) / seen
            belief = _updated(belief, power * prior, waves, values, products, matched)
        if number == ROUNDS - 1:
            break
        found = _unexpected(pilots, values - waves @ belief.gains, belief.noise)
        if len(shares := np.full(len(found.gains), NEW_SHARE)):
            paths = jax.tree.map(lambda *x: np.concatenate(x), paths, found)
            waves, prior = np.hstack([waves, pilots.waves(found)]), np.r_[prior, shares]
            belief = belief._replace(variances=np.r_[belief.variances, power * shares])
    return pilots.channel(paths, belief.gains * scale)


def _prior(pilots: Pilots, draws: Paths) -> tuple[Paths, Float[np.ndarray, " paths"]]:
    """The strongest paths at unit power, and their shares. A draw counts as well as it matches."""
    draws = jax.tree.map(lambda x: x.astype(np.result_type(x, float)), draws)
    each = (jax.tree.map(operator.itemgetter(n), draws) for n in range(len(draws.gains)))
    timed, matches = zip(*(_retimed(pilots, draw) for draw in each), strict=True)
    paths = jax.tree.map(lambda *x: np.stack(x), *timed)
    power = np.mean(abs(paths.gains) ** 2, axis=(2, 3))
    shares = power / power.sum(axis=1, keepdims=True) * np.array(matches)[:, None] ** MATCH_POWER
    kept = np.argsort(-shares, axis=None)[: min(MOST_EXPECTED, np.count_nonzero(shares))]
    paths, power, shares = jax.tree.map(
        lambda x: x[np.unravel_index(kept, power.shape)], (paths, power, shares)
    )
    return paths._replace(gains=paths.gains / power[:, None, None] ** 0.5), shares / shares.sum()


def _retimed(pilots: Pilots, paths: Paths) -> tuple[Paths, float]:
    """With the common delay at which they match the pilots best, and that match, from 0 to 1."""
    assert paths.delays_s is not None
    tones, waves = pilots.tones_hz, pilots.waves(paths)
    steps = TIMINGS_PER_TAP * (len(tones) - 1) // 2
    shifts = np.arange(-steps, steps + 1) / (TIMINGS_PER_TAP * np.ptp(tones) or 1)
    by_tone = np.zeros((len(tones), waves.shape[1]), complex)
    matched = waves.conj() * pilots.values[:, None]
    np.add.at(by_tone, np.nonzero(pilots.observed)[2], matched)
    match = np.sum(abs(np.exp(2j * np.pi * np.outer(shifts, tones)) @ by_tone) ** 2, axis=1)
    match /= np.sum(abs(waves) ** 2) * np.sum(abs(pilots.values) ** 2)
    # Evenly spaced pilots match several delays alike. The twin's own is then the likeliest.
    best = np.argmax(match * (1 - 0.1 * abs(np.linspace(-1, 1, len(shifts)))))
    return paths._replace(delays_s=paths.delays_s + shifts[best]), match[best]


def _updated(
    belief: _Belief,
    prior: Float[np.ndarray, " paths"],
    waves: Complex[np.ndarray, "observed paths"],
    values: Complex[np.ndarray, " observed"],
    products: Complex[np.ndarray, "paths paths"],
    matched: Complex[np.ndarray, " paths"],
) -> _Belief:
    """The posterior mean, and MacKay's updates of the variances and the noise."""
    root = np.sqrt(belief.variances / belief.noise)
    inverse = linalg.inv(root[:, None] * products * root[None] + np.eye(len(root)), assume_a="pos")
    gains = root * (inverse @ (root * matched))
    settled = 1 - inverse.diagonal().real
    variances = (abs(gains) ** 2 + PRIOR_WEIGHT * prior) / (settled + PRIOR_WEIGHT)
    left = np.sum(abs(values - waves @ gains) ** 2)
    return _Belief(gains, variances, max(left / max(len(values) - settled.sum(), 1), LEAST_NOISE))


def _unexpected(pilots: Pilots, left: Complex[np.ndarray, " observed"], noise: float) -> Paths:
    """The peaks of `left` that stand out from the noise."""
    peaks, panels = pilots.peaks(left, PEAKS_PER_ROUND), pilots.site.panels
    assert peaks.delays_s is not None
    waves = pilots.waves(peaks)
    norms = np.sum(abs(waves) ** 2, axis=0) + 1e-30
    power = abs(waves.conj().T @ left / norms) ** 2
    clear = power * norms > noise * pilots.noise_peak
    widths = np.r_[apertures(pilots.site), 2 * np.pi * pilots.tones_hz.std()]
    nudges = np.vstack([np.zeros(5), np.diag(NUDGE / np.where(widths, widths, 1))[widths > 0]])
    centres = np.column_stack([peaks.spatial_frequencies(panels), peaks.delays_s])[clear]
    moved = (centres[:, None] + nudges[None]).reshape(-1, 5)
    gains = peaks.gains[clear].repeat(len(nudges), axis=0).reshape(len(moved), peaks.gains[0].size)
    return Paths.seen_at(moved[:, :4], gains, panels)._replace(delays_s=moved[:, 4])
