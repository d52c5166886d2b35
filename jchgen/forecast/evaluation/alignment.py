"""Raw CSI, in which each frame has a phase and a timing that nobody can forecast."""

import math

import numpy as np
from jaxtyping import Complex

from jchgen.radio.subcarriers import Subcarriers

Frames = Complex[np.ndarray, "n frames antennas subcarriers"]

# Timings are tried this many to a delay tap, and then twice in finer steps around the best.
COARSE_PER_TAP = 4
FINE = np.linspace(-1, 1, 33)
MOST_TAPS_PER_SUBCARRIER = 8
SCORED_PER_TAP = 64
STEADY = 0.9


def aligned(
    frames: Frames, target: Frames, subcarriers_hz: Subcarriers | None, scored: bool = False
) -> Frames:
    """Each of `frames`, at the phase and timing that bring it closest to its `target`.

    If they are to be `scored`, the timing is one of a fixed grid, so that any tool finds the same.
    """
    steps = np.array(subcarriers_hz or range(frames.shape[-1]), float)
    steps /= np.median(np.diff(steps)) if len(steps) > 1 else np.inf
    taps = min(math.ceil(np.ptp(steps)) + 1, MOST_TAPS_PER_SUBCARRIER * len(steps))
    timings = np.fft.fftfreq(COARSE_PER_TAP * taps)
    products = (frames.conj() * target.astype(np.complex128)).sum(axis=2)
    turn, timing = np.ones_like(products), np.zeros(products.shape[:2])
    for tried in (timings, FINE / len(timings), FINE / len(timings) / (len(FINE) // 2)):
        tones = np.exp(2j * np.pi * np.outer(tried, steps))
        best = abs((products * turn.conj()) @ tones.conj().T).argmax(axis=-1)
        turn, timing = turn * tones[best], timing + tried[best]
    if scored:
        gaps = SCORED_PER_TAP * (len(steps) if taps < 2 * len(steps) else taps) - 1
        either = (np.floor((timing + 0.5) * gaps) + np.arange(2)[:, None, None]) / gaps - 0.5
        tones = np.exp(2j * np.pi * either[..., None] * steps)
        nearer = abs(np.vecdot(tones, products)).argmax(axis=0)
        turn = np.where(nearer[..., None], tones[1], tones[0])
    turn *= np.exp(1j * np.angle((products * turn.conj()).sum(axis=-1, keepdims=True)))
    return (frames * turn[:, :, None]).astype(frames.dtype)


def turns_steadily(history: Frames) -> bool:
    """Whether most sequences step on in phase as raw CSI never does. Fast channels may not."""
    steps = (history[:, 1:] * history[:, :-1].conj().astype(np.complex128)).sum(axis=(2, 3))
    return bool(np.mean(abs(steps.sum(axis=1)) > STEADY * abs(steps).sum(axis=1)) > 0.5)


def turned_to_match(history: Frames, subcarriers_hz: Subcarriers | None) -> Frames:
    """Each frame aligned with what was measured next, so that all have the last one's phase."""
    turned, later = history.copy(), history[:, -1:]
    for at in reversed(range(history.shape[1] - 1)):
        turned[:, [at]] = frame = aligned(history[:, [at]], later, subcarriers_hz)
        later = np.where(frame != 0, frame, later)
    return turned
