"""Point forecasts that need no training."""

import numpy as np
from jaxtyping import Complex

Frames = Complex[np.ndarray, "n frames antennas subcarriers"]

BINS_PER_FRAME = 6
UPDATES = 10


def hold(history: Frames, horizon: int) -> Frames:
    return history[:, -1:].repeat(horizon, axis=1)


def wiener(history: Frames, horizon: int) -> Frames:
    """For each delay tap, fit a Doppler spectrum pooled over antennas, and extrapolate by LMMSE."""
    return np.array([_wiener(sequence.astype(np.complex128), horizon) for sequence in history])


def _wiener(
    sequence: Complex[np.ndarray, "frames antennas subcarriers"], horizon: int
) -> Complex[np.ndarray, "horizon antennas subcarriers"]:
    frames = len(sequence)
    taps = np.fft.ifft(sequence, norm="ortho").transpose(2, 0, 1)
    tones = np.exp(
        2j * np.pi * np.outer(np.arange(frames + horizon), np.fft.fftfreq(BINS_PER_FRAME * frames))
    )
    past, future = tones[:frames], tones[frames:]

    # Most Doppler shifts hold no signal, so the lower quartile of the spectrum is near the noise.
    window = np.blackman(frames + 2)[1:-1, None]
    leak_free = (abs((past * window).conj().T @ taps) ** 2).mean(axis=(0, 2)) / (window**2).sum()
    noise = np.quantile(leak_free, 0.25) + 1e-6 * leak_free.mean()
    in_band = leak_free > noise  # the other bins would only stand in for noise
    past, future = past[:, in_band], future[:, in_band]

    spectrum = (abs(past.conj().T @ taps) ** 2).mean(axis=2) / (frames**2 * BINS_PER_FRAME)
    for _ in range(UPDATES + 1):
        covariance = (past * spectrum[:, None]) @ past.conj().T + noise * np.eye(frames)
        filters = np.linalg.solve(covariance, past).conj().swapaxes(1, 2)
        correlation = filters @ taps
        amplitudes = spectrum[..., None] * correlation
        expected = np.einsum("sgt,tg->sg", filters, past).real
        spectrum = spectrum * (abs(correlation) ** 2).mean(axis=2) / expected  # maximum likelihood
    return np.fft.fft((future @ amplitudes).transpose(1, 2, 0), norm="ortho")
