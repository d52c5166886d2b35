"""The receiver's noise in measured channels. It is what is even over all beams and delays."""

from typing import Any

import numpy as np
from jaxtyping import Complex, Float, Integer
from scipy import fft

from jchgen.radio.extraction import by_pair, extract
from jchgen.radio.panels import Site
from jchgen.radio.paths import response

# Fewer values cannot tell noise from paths.
FEWEST_VALUES = 32
VALUES_PER_PATH, MOST_PATHS = 16, 8
# Noise alone has a whiteness of about 1, and what paths leave of an exact channel under 0.5.
WHITE = 0.7
# A site with more is taken for rich scattering, and one with less for exact.
MOST_NOISE, LEAST_NOISE = 0.8, 0.003
# Each path that is fitted to noise takes this many values' worth of it.
TAKEN_PER_PATH = 4.3
# A path with this many values' worth of the noise is as likely a peak of that.
CHANCE_PEAK = 12.0
FEWEST_SNAPSHOTS = 2

Channels = Complex[np.ndarray, "n ue bs *subcarriers"]
Shares = Float[np.ndarray, " n"]
"""Of each channel's power."""


def white_power(rest: Complex[Any, "pairs *axes"]) -> Float[Any, ""]:
    """The geometric mean over its beams and delays, which a few strong ones hardly raise."""
    xp = rest.__array_namespace__()
    for axis in range(1, rest.ndim):
        rest = xp.fft.fft(rest, axis=axis, norm="ortho")
    return xp.exp(xp.mean(xp.log(rest.real**2 + rest.imag**2 + 1e-20)) + np.euler_gamma)


def noise_shares(site: Site, channels: Channels) -> Shares:
    """All zeros, unless most of the channels plainly have noise."""
    if channels.ndim == 3 or channels.shape[-1] == 1:
        return without_noise(site.narrowband, channels.reshape(channels.shape[:3]))[1]
    channels = channels.compress(channels.any(axis=(0, 1, 2)), axis=-1)
    if channels[0].size < FEWEST_VALUES:
        return np.zeros(len(channels))
    low, middle = np.array([_quiet_cells(site, channel) for channel in channels]).T
    return middle.clip(max=0.99) * _is_noisy(middle, np.minimum(low / middle, middle / low))


def without_noise(
    site: Site, channels: Complex[np.ndarray, "n ue bs"]
) -> tuple[Complex[np.ndarray, "n ue bs"], Shares]:
    """The paths that stand out from the noise. Exact channels come back as they are."""
    size = channels[0].size
    if size < FEWEST_VALUES:
        return channels, np.zeros(len(channels))
    paths, rest = extract(site, channels, count := min(size // VALUES_PER_PATH, MOST_PATHS))
    white = np.array([white_power(x.reshape(len(x), *site.panels.grid)) for x in rest])
    left = np.mean(abs(rest) ** 2, axis=(1, 2, 3)) + 1e-20
    shares = np.minimum(white, left) / max(1 - count * (rest.shape[1] + TAKEN_PER_PATH) / size, 0.3)
    if not _is_noisy(shares := shares.clip(1e-20, 0.99), white / left):
        return channels, np.zeros(len(channels))
    over_noise = np.mean(abs(paths.gains) ** 2, axis=(2, 3)) * size / shares[:, None]
    kept = 1 / (1 + ((CHANCE_PEAK + rest.shape[1] - 1) / (over_noise + 1e-3)) ** 4)
    clean = response(paths._replace(gains=paths.gains * kept[..., None, None]), site.panels)
    power = [np.mean(abs(x.astype(np.complex128)) ** 2, axis=(1, 2)) for x in (channels, clean)]
    scale = np.sqrt(power[0] * (1 - shares) / power[1])
    return (clean * scale[:, None, None]).astype(np.complex64), shares


def with_noise(
    draws: Complex[np.ndarray, "n draws ..."], shares: Shares, rng: np.random.Generator
) -> Complex[np.ndarray, "n draws ..."]:
    flat = draws.reshape(*draws.shape[:2], -1)
    power = np.mean(abs(flat).astype(float) ** 2, axis=-1) * (shares / (1 - shares))[:, None]
    noise = rng.standard_normal((*flat.shape, 2), np.float32).view(np.complex64)[..., 0]
    return (flat + noise * np.sqrt(power / 2)[..., None].astype(np.float32)).reshape(draws.shape)


def pooled_snapshots(site: Site, channels: Channels, place: Integer[np.ndarray, " n"]) -> Channels:
    """The snapshots of each place, without those of their principal components that are noise.

    So what they share is averaged, and where they truly differ they still do.
    """
    order, counts = place.argsort(kind="stable"), np.bincount(place)
    if counts.max() < FEWEST_SNAPSHOTS or channels[0].size < FEWEST_VALUES:
        return channels
    pooled, live = channels.copy(), channels.any(axis=(0, 1, 2))
    for rows in np.split(order, counts.cumsum()[:-1]):
        for some in np.array_split(rows, -(-4 * len(rows) // channels[0].size) or 1):
            if len(some) < FEWEST_SNAPSHOTS:
                continue
            flat = channels[some].reshape(len(some), -1).astype(np.complex128)
            mixes, _, parts = np.linalg.svd(flat, full_matrices=False)
            parts = parts.reshape(-1, *channels.shape[1:])
            parts = parts[..., live] if channels.ndim == 4 else parts[..., None]
            real = np.array([_whiteness(site, part) < WHITE for part in parts])
            if real[0]:
                kept = mixes[:, real] @ (mixes[:, real].conj().T @ flat)
                pooled[some] = kept.reshape(-1, *channels.shape[1:])
    return pooled


def _is_noisy(shares: Shares, whiteness: Float[np.ndarray, " n"]) -> bool:
    return bool(np.median(whiteness) > WHITE and LEAST_NOISE < np.median(shares) < MOST_NOISE)


def _on_axes(site: Site, channel: Complex[np.ndarray, "ue bs subcarriers"]) -> np.ndarray:
    """In float64 at unit power, as [pairs, each axis of the panels, subcarriers]."""
    grid = by_pair(site, channel[None])[0].reshape(-1, *site.panels.grid, channel.shape[-1])
    return (grid := grid.astype(np.complex128)) / np.sqrt(np.mean(abs(grid) ** 2))


def _whiteness(site: Site, channel: Complex[np.ndarray, "ue bs subcarriers"]) -> float:
    return float(white_power(_on_axes(site, channel)))


def _quiet_cells(site: Site, channel: Complex[np.ndarray, "ue bs subcarriers"]) -> np.ndarray:
    """The noise by the 10th and the 40th percentile of the beams, in the quieter half of delays."""
    grid, shares = _on_axes(site, channel), np.array([0.1, 0.4])
    window = np.hanning(grid.shape[-1] + 2)[1:-1]
    cells = abs(fft.fftn(grid * window, axes=range(1, grid.ndim), norm="ortho")) ** 2
    half = (count := cells.shape[-1]) // 2
    profile = cells.reshape(-1, count).sum(axis=0)
    running = np.cumsum(np.r_[0, profile, profile])
    first = (running[half : half + count] - running[:count]).argmin()
    cells = cells.take(range(first, first + half), axis=-1, mode="wrap")
    return np.quantile(cells, shares) / np.mean(window**2) / -np.log1p(-shares) + 1e-20
