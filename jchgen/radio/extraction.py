"""Find the paths within measured channels.

The search is over spatial frequencies, which need no geometry and repeat every 2π.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

from jchgen.base.console import progress
from jchgen.base.threads import CORES, in_threads
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, steering_vectors

OVERSAMPLING = 2
NEWTON_STEPS = 2
STRONG_PATHS = 5
LARGEST_STEP = 0.3
VALUES_PER_PASS = 2**17


class Extracted(NamedTuple):
    paths: Paths
    """The strongest comes first."""
    rest: Complex[np.ndarray, "n pairs ue_places bs_places"]
    """What they leave unexplained, for each pair of polarisations."""


def apertures(site: Site) -> Float[np.ndarray, " 4"]:
    """Two waves whose frequencies differ by the inverse of these are about to be told apart."""
    return np.sqrt((np.array(site.panels.grid) ** 2 - 1) / 12)


def wrapped(angles: Any) -> Any:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def by_pair(
    site: Site, channels: Complex[Any, "n ue bs *tones"]
) -> Complex[Any, "n pairs places other *tones"]:
    (_, ue, _, bs), tones = site.by_polarisation, channels.shape[3:]
    split = channels.reshape(-1, *site.by_polarisation, *tones)
    return split.swapaxes(2, 3).reshape(len(channels), -1, ue, bs, *tones)


def from_pairs(site: Site, pairs: Complex[Any, "n pairs places other"]) -> Complex[Any, "n ue bs"]:
    ue_polarisations, ue, bs_polarisations, bs = site.by_polarisation
    split = pairs.reshape(-1, ue_polarisations, bs_polarisations, ue, bs)
    return split.swapaxes(2, 3).reshape(-1, *site.channel_shape)


def extract(site: Site, channels: Complex[np.ndarray, "n ue bs"], count: int) -> Extracted:
    """Matching pursuit off the grid, on each channel at unit mean power. The parts sum to it."""
    passes = np.array_split(channels, -(-channels.size // VALUES_PER_PASS))
    parts = []
    with progress("finding paths", len(channels)) as bar:
        for part in in_threads(
            lambda some: _extract(site, some, count), filter(len, passes), CORES
        ):
            parts.append(part)
            bar.advance(len(part[0]))
    frequencies, gains, rest = map(np.concatenate, zip(*parts, strict=True))
    return Extracted(Paths.seen_at(frequencies.astype(np.float64), gains, site.panels), rest)


def _extract(
    site: Site, channels: Complex[np.ndarray, "n ue bs"], count: int
) -> tuple[np.ndarray, ...]:
    """The paths' spatial frequencies and gains, and the rest."""
    exact = channels.astype(np.complex128)
    exact /= np.sqrt((abs(exact) ** 2).mean(axis=(1, 2), keepdims=True))
    shaped = by_pair(site, exact.astype(np.complex64))
    users, pairs = shaped.shape[:2]
    rest, shape = shaped.reshape(users, pairs, -1), site.panels.grid
    offsets = np.indices(shape).reshape(4, -1).T - (np.array(shape) - 1) / 2
    # The mean, and the slope along each axis.
    moments = np.column_stack([np.ones(len(offsets)), offsets]).astype(np.complex64) / len(offsets)
    curvature = np.maximum(apertures(site) ** 2, 1e-9)
    frequencies = np.zeros((count, users, 4), np.float32)
    gains = np.zeros((count, users, pairs), np.complex64)

    def wave(path: int) -> Complex[np.ndarray, "n 1 entries"]:
        ue, bs = steering_vectors(site.panels, frequencies[path])
        return (ue[:, :, None] * bs[:, None]).reshape(users, 1, -1)

    def take_out(path: int, signal: np.ndarray) -> np.ndarray:
        for _ in range(NEWTON_STEPS):
            sums = ((signal * wave(path).conj()).reshape(users * pairs, -1) @ moments).reshape(
                users, pairs, 5
            )
            slope = (sums[..., :1].conj() * sums[..., 1:]).imag.sum(axis=1)
            power = (abs(sums[..., :1]) ** 2).sum(axis=1) + 1e-20
            frequencies[path] += np.clip(slope / power / curvature, -LARGEST_STEP, LARGEST_STEP)
        frequencies[path] = wrapped(frequencies[path])
        gains[path] = (signal * (found := wave(path)).conj()).mean(axis=-1)
        return signal - gains[path, ..., None] * found

    def refine(paths: int, signal: np.ndarray) -> np.ndarray:
        for path in range(paths):
            signal = take_out(path, signal + gains[path, ..., None] * wave(path))
        return signal

    fine = [OVERSAMPLING * n if n > 1 else 1 for n in shape]
    for path in range(count):
        power = (abs(fft.fftn(rest.reshape(users, pairs, *shape), fine)) ** 2).sum(axis=1)
        peak = np.unravel_index(power.reshape(users, -1).argmax(axis=1), fine)
        frequencies[path] = 2 * np.pi * np.stack(peak, axis=-1) / fine
        rest = take_out(path, rest)
        # Or the next path would be spent on the error that these have from disturbing each other.
        if path < STRONG_PATHS or path == count - 1:
            rest = refine(path + 1, rest)

    order = np.argsort(-(abs(gains) ** 2).sum(axis=-1), axis=0)[..., None]
    ranked = (np.take_along_axis(x, order, 0).swapaxes(0, 1) for x in (frequencies, gains))
    return *ranked, rest.reshape(shaped.shape)
