"""What a wideband channel shows of its delays, whatever its phase and its timing.

Subcarriers are taken as even, at their mean spacing, so a tap is 1 / (subcarriers × spacing) long.
"""

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

from jchgen.data.dataset import gain_db
from jchgen.radio.panels import Site

# Timing is found to this fraction of a tap.
FINE = 16
SHORTEST_SPREAD_S = 1e-12

Wideband = Complex[np.ndarray, "*batch ue bs subcarriers"]


def has_delays(site: Site) -> bool:
    return len(site.subcarriers_hz or ()) > 1


def tap_delays_s(site: Site) -> Float[np.ndarray, " taps"]:
    """From the strongest tap, in the order of an FFT."""
    assert site.subcarriers_hz is not None
    return fft.fftfreq(len(site.subcarriers_hz), np.diff(site.subcarriers_hz).mean())


def beam_delay_power(site: Site, channels: Wideband) -> Float[np.ndarray, "*batch beams taps"]:
    """Shares of the power, under a Hann window, with the peak of the delay profile at tap 0."""
    *batch, _, _, count = channels.shape
    channels = _unit_power(channels)
    lags = fft.fft(_power(fft.ifft(channels, 2 * count)).sum(axis=(-3, -2)))
    peak = abs(fft.ifft(fft.fftshift(lags, -1), FINE * count)).argmax(-1) / (FINE * count)
    turn = np.exp(2j * np.pi * peak[..., None] * np.arange(count)) * np.hanning(count + 2)[1:-1]
    channels *= turn[..., None, None, :].astype(np.complex64)
    taps = fft.ifft(channels, overwrite_x=True).reshape(*batch, -1, *site.panels.grid[2:], count)
    power = _power(fft.fft2(taps, axes=(-3, -2), overwrite_x=True)).sum(axis=-4)
    power = power.reshape(*batch, -1, count).astype(float)
    return power / power.sum(axis=(-2, -1), keepdims=True)


def delay_spread_s(
    site: Site, profiles: Float[np.ndarray, "*batch taps"]
) -> Float[np.ndarray, "*batch"]:
    """The RMS width of delay profiles that sum to 1. The window alone gives 0.6 taps."""
    delays = tap_delays_s(site)
    variance = profiles @ delays**2 - (profiles @ delays) ** 2
    return np.sqrt(np.maximum(variance, SHORTEST_SPREAD_S**2))


def match(
    truth: Complex[np.ndarray, "n ue bs *subcarriers"],
    generated: Complex[np.ndarray, "n draws ue bs *subcarriers"],
) -> Float[np.ndarray, "n draws"]:
    """The squared correlation of the channels themselves, at the best phase and timing."""
    if truth.ndim == 3:
        truth, generated = truth[..., None], generated[..., None]
    products = (_unit_power(truth)[:, None].conj() * _unit_power(generated)).sum(axis=(-3, -2))
    best = abs(fft.fft(products, FINE * truth.shape[-1])).max(axis=-1)
    return (best.astype(float) / truth[0].size) ** 2


def _unit_power(channels: Wideband) -> Wideband:
    """Float32 cannot hold the square of a very weak channel."""
    scale = 10 ** (-gain_db(channels, channels.ndim - 3) / 20)
    return channels * scale[..., None, None, None].astype(np.float32)


def _power(values: Complex[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return values.real**2 + values.imag**2
