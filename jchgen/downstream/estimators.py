"""The usual estimators of a channel from pilots. Each is told the true power of the noise."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Int
from scipy import fft, linalg

from jchgen.data.dataset import gain_db
from jchgen.radio.pilots import Channel, Pilots

# The share of a channel that a covariance of few users is taken to miss.
UNMODELLED = 0.3
MOST_MODES, MOST_ATOMS = 384, 60


def least_squares(pilots: Pilots) -> Channel:
    return pilots.spread(pilots.values)


class Covariance(NamedTuple):
    """The modes of each delay tap's covariance over the antennas. Taps are uncorrelated."""

    spatial: Complex[np.ndarray, "modes ue bs"]
    """With their shares of a unit mean power."""
    tap: Int[np.ndarray, " modes"]

    @classmethod
    def of(cls, users: Complex[np.ndarray, "n ue bs tones"]) -> "Covariance":
        """Each user's strongest tap is taken for the first, as they may have no common clock."""
        count = users.shape[-1]
        unit = users * (10 ** (-gain_db(users) / 20)).astype(np.float32)[:, None, None, None]
        taps = fft.ifft(unit, _taps(count)).reshape(len(users), -1, _taps(count))
        peaks = np.sum(abs(taps) ** 2, axis=1).argmax(axis=1)
        taps = np.stack([np.roll(x, -at, axis=1).T for x, at in zip(taps, peaks, strict=True)], 1)
        power, mixes = np.linalg.eigh(taps @ taps.conj().mT)
        tap, mode = np.unravel_index(np.argsort(-power, axis=None)[:MOST_MODES], power.shape)
        spatial = np.stack(
            [mixes[at, :, n].conj() @ taps[at] for at, n in zip(tap, mode, strict=True)]
        )
        spatial /= np.sqrt(np.sum(abs(spatial) ** 2) / spatial.shape[1])
        return cls(spatial.reshape(-1, *users.shape[1:3]), tap)


def lmmse(pilots: Pilots, noise: float, covariance: Covariance) -> Channel:
    """At the timing at which the covariance matches the pilots best."""
    count, (spatial, tap) = len(pilots.tones_hz), covariance
    back = fft.ifft(pilots.spread(pilots.values), _taps(count)).reshape(-1, _taps(count))
    match = abs(spatial.reshape(len(tap), -1).conj() @ back) ** 2
    shifts = np.arange(_taps(count))
    shift = np.take_along_axis(match, (tap[:, None] + shifts) % len(shifts), 1).sum(axis=0).argmax()
    tones = np.exp(-2j * np.pi * np.arange(count)[:, None] * (tap + shift) / len(shifts))
    waves = pilots.of_factors(spatial, tones)
    measured, expected = np.mean(abs(pilots.values) ** 2), np.sum(abs(waves) ** 2) / len(waves)
    signal = max(measured - noise, 0.05 * noise)
    loading = (noise + UNMODELLED * signal) * max(expected, 0.1) / signal
    products = waves.conj().T @ waves + loading * np.eye(len(tap))
    gains = linalg.solve(products, waves.conj().T @ pilots.values, assume_a="pos")
    return (spatial.transpose(1, 2, 0) * gains) @ tones.T


def omp(pilots: Pilots, noise: float) -> Channel:
    """Orthogonal matching pursuit on a grid of twice the resolution, until only noise is left."""
    scale = np.sqrt(np.mean(abs(pilots.values) ** 2))
    left = values = pilots.values / scale
    paths = pilots.peaks(left, 1)
    waves = pilots.waves(paths)
    while True:
        gains = np.linalg.lstsq(waves.conj().T @ waves, waves.conj().T @ values)[0]
        left = values - waves @ gains
        wave = pilots.waves(peak := pilots.peaks(left, 1))
        found = abs(np.vdot(wave, left)) ** 2 / np.sum(abs(wave) ** 2)
        is_noise = found < noise / scale**2 * pilots.noise_peak
        if is_noise or len(gains) >= min(MOST_ATOMS, len(values) // 2):
            return pilots.channel(paths, gains * scale)
        paths, waves = (
            jax.tree.map(lambda *x: np.concatenate(x), paths, peak),
            np.hstack([waves, wave]),
        )


def _taps(subcarriers: int) -> int:
    return 2 * subcarriers - (subcarriers == 1)
