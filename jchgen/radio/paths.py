"""A channel as a sum of plane waves.

A wave's four frequencies are its phase steps, in radians, from one antenna to the next along the
UE's columns and rows and the BS's columns and rows. They need no geometry, and repeat every 2π.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

from jchgen.base.console import progress
from jchgen.base.threads import CORES, in_threads
from jchgen.radio.panels import Site

OVERSAMPLING = 2
NEWTON_STEPS = 2
STRONG_PATHS = 5
LARGEST_STEP = 0.3
VALUES_PER_PASS = 2**17


class Paths(NamedTuple):
    frequencies: Float[np.ndarray, "n paths 4"]
    amplitudes: Complex[np.ndarray, "n paths pairs"]
    """For each pair of polarisations. The strongest path comes first."""
    rest: Complex[np.ndarray, "n pairs ue_places bs_places"]


def grid(site: Site) -> tuple[int, int, int, int]:
    return site.ue_panel.columns, site.ue_panel.rows, site.bs_panel.columns, site.bs_panel.rows


def apertures(site: Site) -> Float[np.ndarray, " 4"]:
    """Two waves whose frequencies differ by the inverse of these are about to be told apart."""
    return np.sqrt((np.array(grid(site)) ** 2 - 1) / 12)


def wrapped(angles: Any) -> Any:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def responses(
    site: Site, frequencies: Float[Any, "*batch 4"]
) -> tuple[Complex[Any, "*batch ue_places"], Complex[Any, "*batch bs_places"]]:
    """Of both panels, with the phase 0 at their centres."""
    xp = frequencies.__array_namespace__()
    lines = []
    for axis, count in enumerate(grid(site)):
        places = (np.arange(count) - (count - 1) / 2).astype(np.float32)
        phase = frequencies[..., axis, None] * places
        lines.append(xp.cos(phase) + 1j * xp.sin(phase))
    ue, bs = (
        (columns[..., :, None] * rows[..., None, :]).reshape(*frequencies.shape[:-1], -1)
        for columns, rows in (lines[:2], lines[2:])
    )
    return ue, bs


def by_pair(site: Site, channels: Complex[Any, "n ue bs"]) -> Complex[Any, "n pairs places other"]:
    _, ue, _, bs = site.by_polarisation
    return (
        channels.reshape(-1, *site.by_polarisation)
        .swapaxes(2, 3)
        .reshape(len(channels), -1, ue, bs)
    )


def from_pairs(site: Site, pairs: Complex[Any, "n pairs places other"]) -> Complex[Any, "n ue bs"]:
    ue_polarisations, ue, bs_polarisations, bs = site.by_polarisation
    split = pairs.reshape(-1, ue_polarisations, bs_polarisations, ue, bs)
    return split.swapaxes(2, 3).reshape(-1, *site.channel_shape)


def extract(site: Site, channels: Complex[np.ndarray, "n ue bs"], count: int) -> Paths:
    """Matching pursuit off the grid, on each channel at unit mean power. The parts sum to it."""
    passes = np.array_split(channels, -(-channels.size // VALUES_PER_PASS))
    parts = []
    with progress("finding paths", len(channels)) as bar:
        for part in in_threads(
            lambda some: _extract(site, some, count), filter(len, passes), CORES
        ):
            parts.append(part)
            bar.advance(len(part.rest))
    return Paths(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _extract(site: Site, channels: Complex[np.ndarray, "n ue bs"], count: int) -> Paths:
    exact = channels.astype(np.complex128)
    exact /= np.sqrt((abs(exact) ** 2).mean(axis=(1, 2), keepdims=True))
    shaped = by_pair(site, exact.astype(np.complex64))
    users, pairs = shaped.shape[:2]
    rest, shape = shaped.reshape(users, pairs, -1), grid(site)
    offsets = np.indices(shape).reshape(4, -1).T - (np.array(shape) - 1) / 2
    # The mean, and the slope along each axis.
    moments = np.column_stack([np.ones(len(offsets)), offsets]).astype(np.complex64) / len(offsets)
    curvature = np.maximum(apertures(site) ** 2, 1e-9)
    frequencies = np.zeros((count, users, 4), np.float32)
    amplitudes = np.zeros((count, users, pairs), np.complex64)

    def wave(path: int) -> Complex[np.ndarray, "n 1 entries"]:
        ue, bs = responses(site, frequencies[path])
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
        amplitudes[path] = (signal * (found := wave(path)).conj()).mean(axis=-1)
        return signal - amplitudes[path, ..., None] * found

    def refine(paths: int, signal: np.ndarray) -> np.ndarray:
        for path in range(paths):
            signal = take_out(path, signal + amplitudes[path, ..., None] * wave(path))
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

    order = np.argsort(-(abs(amplitudes) ** 2).sum(axis=-1), axis=0)[..., None]
    ranked = (np.take_along_axis(x, order, 0).swapaxes(0, 1) for x in (frequencies, amplitudes))
    return Paths(*ranked, rest.reshape(shaped.shape))  # type: ignore[call-arg]
