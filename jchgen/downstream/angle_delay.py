"""Wideband CSI as CsiNet compresses it: one UE antenna's, over BS beams and the first delays."""

import numpy as np
from jaxtyping import Complex
from scipy import fft

# Of the kept taps, those before the strongest: for earlier paths, and for its own leakage.
EARLY_SHARE = 0.25


def first_taps(
    channels: Complex[np.ndarray, "n ue bs subcarriers"], taps: int
) -> Complex[np.ndarray, "n taps bs"]:
    """Of the first UE antenna, which times its window by the strongest tap, as a receiver does."""
    delays = fft.ifft(channels[:, 0], norm="ortho").mT
    count = delays.shape[1]
    kept, strongest = min(taps, count), (abs(delays).astype(float) ** 2).sum(axis=2).argmax(axis=1)
    window = (strongest[:, None] + np.arange(kept) - int(EARLY_SHARE * kept)) % count
    return np.take_along_axis(delays, window[..., None], axis=1)
