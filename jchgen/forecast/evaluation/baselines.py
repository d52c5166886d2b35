"""Forecasts that need no training. A zero in a history was not measured."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gammaincinv

from jchgen.base.errors import UserError
from jchgen.data.dataset import Dataset, Timing
from jchgen.data.windows import FEWEST_MEASURED_FRAMES
from jchgen.forecast import times
from jchgen.forecast.evaluation.alignment import Frames, turned_to_match

Taps = Complex[np.ndarray, "taps frames antennas"]

# The filters skip a frame that has less than this share of a typical frame's values.
WHOLE = 0.9
HIGHEST_ORDER = 12
EQUATIONS_PER_WEIGHT = 4
NOISE_FLOOR = 1e-6
BINS_PER_FRAME = 6
POOLED_UPDATES, TAP_UPDATES = 6, 10
# The share of the Doppler spectrum that is taken for noise alone.
QUIET_SHARE = 0.15
MOST_INDEPENDENT_CELLS = 256
FILTER_VALUES = 2**22


def outputs(data: Dataset[Timing], horizon: int, draws: int, seed: int) -> dict[str, np.ndarray]:
    """From the frames before the key `past`, or else from all. `mean` takes them all."""
    history, link = data.column("csi")[:, : data.info.past], data.info
    if (measured := history.any(axis=(2, 3)).sum(axis=1).min()) < FEWEST_MEASURED_FRAMES:
        raise UserError(
            f"A sequence of {data.name} has {measured} measured frames, and a forecast needs "
            f"{FEWEST_MEASURED_FRAMES}."
        )
    history = turned_to_match(history, link.subcarriers_hz) if link.recorded else history
    at, rng = times.even(len(history), history.shape[1], horizon), np.random.default_rng(seed)
    if "times_s" in data.blocks[0]:
        times_s = data.column("times_s")[:, : link.past]
        at = times.in_frames(times_s, history.shape[1], horizon, link.frame_period_s)
    made = {
        "hold": hold(history, horizon)[:, None],
        "mean": mean(history, horizon, history.shape[1])[:, None],
        "autoregressive": autoregressive(history, horizon)[:, None],
        "wiener": [each.draws(rng, draws, each.noise) for each in posteriors(history, at)],
    }
    return {name: np.asarray(x, np.complex64) for name, x in made.items()}


def hold(history: Frames, horizon: int) -> Frames:
    """Stale CSI: what was last measured."""
    return _filled(history)[:, -1:].repeat(horizon, axis=1)


def mean(history: Frames, horizon: int, frames: int) -> Frames:
    """Of the last `frames` measurements of each value."""
    measured = history != 0
    taken = measured & (measured[:, ::-1].cumsum(axis=1)[:, ::-1] <= frames)
    average = (history * taken).sum(axis=1) / np.maximum(taken.sum(axis=1), 1)
    return average[:, None].repeat(horizon, axis=1)


def autoregressive(history: Frames, horizon: int) -> Frames:
    """For each delay tap, a linear recursion fitted over all antennas by least squares."""
    return np.array([_to_frames(_recurred(*each, horizon)) for each in _in_taps(history)])


def wiener(history: Frames, horizon: int) -> Frames:
    """For each delay tap, fit a Doppler spectrum pooled over antennas, and extrapolate by LMMSE."""
    times = np.arange(history.shape[1] + horizon)[None].repeat(len(history), axis=0)
    return np.array([each.best_guess() for each in posteriors(history, times)])


class Posterior(NamedTuple):
    """Of one sequence's future, by the Wiener filter."""

    mean: Taps
    covariance: Complex[np.ndarray, "taps horizon horizon"]
    noise: float
    """The power of what is white in the history."""

    def best_guess(self) -> Complex[np.ndarray, "horizon antennas subcarriers"]:
        return _to_frames(self.mean)

    def draws(
        self, rng: np.random.Generator, count: int, added_noise: float
    ) -> Complex[np.ndarray, "draws horizon antennas subcarriers"]:
        """What is white beyond `added_noise` is in the future too."""
        variances, axes = np.linalg.eigh(self.covariance)
        spreads = np.sqrt((variances.clip(0) + max(self.noise - added_noise, 0)) / 2)
        white = rng.standard_normal((count, *self.mean.shape, 2)).view(np.complex128)[..., 0]
        return _to_frames(self.mean + (axes * spreads[:, None]) @ white)


def posteriors(
    history: Frames, times: Float[np.ndarray, "n frames_and_horizon"]
) -> Iterator[Posterior]:
    """`times` are in frames, and may be uneven."""
    frames = history.shape[1]
    dopplers = np.fft.fftfreq(BINS_PER_FRAME * frames)
    for (taps, whole), its_times in zip(_in_taps(history), times, strict=True):
        tones = np.exp(2j * np.pi * np.outer(its_times, dopplers))
        taps, past, future = taps[:, whole], tones[:frames][whole], tones[frames:]
        density, noise = _pooled_spectrum(taps, past)
        in_band = density > noise  # the other bins would only stand in for noise
        blur = _blur(frames * dopplers[in_band], density[in_band] - noise, frames, taps.shape[2])
        size = max(FILTER_VALUES // past.size, 1)
        parts = [
            _extrapolated(taps[at : at + size], past[:, in_band], future[:, in_band], noise, blur)
            for at in range(0, len(taps), size)
        ]
        means, covariances = map(np.concatenate, zip(*parts, strict=True))
        yield Posterior(means, covariances, noise)


def _filled(history: Frames) -> Frames:
    """A value that was not measured is the last that was, or else the first."""
    measured, frame = history != 0, np.arange(history.shape[1])[:, None, None]
    source = np.where(measured, frame, measured.argmax(axis=1, keepdims=True))
    return np.take_along_axis(history, np.maximum.accumulate(source, axis=1), axis=1)


def _in_taps(history: Frames) -> Iterator[tuple[Taps, Bool[np.ndarray, " frames"]]]:
    """Each sequence, and which of its frames are whole."""
    for sequence, counts in zip(_filled(history), (history != 0).sum(axis=(2, 3)), strict=True):
        taps = np.fft.ifft(sequence.astype(np.complex128), norm="ortho")
        yield taps.transpose(2, 0, 1), counts >= WHOLE * np.median(counts[counts > 0])


def _to_frames(taps: Complex[np.ndarray, "*draws taps frames antennas"]) -> np.ndarray:
    return np.fft.fft(np.moveaxis(taps, -3, -1), norm="ortho")


def _recurred(taps: Taps, whole: Bool[np.ndarray, " frames"], horizon: int) -> Taps:
    """A frame that is not whole is forecast like those of the horizon."""
    for order in range(min(HIGHEST_ORDER, len(whole) // 2), 0, -1):
        complete = sliding_window_view(whole, order + 1).all(axis=1)
        if 2 * complete.sum() * taps.shape[2] >= EQUATIONS_PER_WEIGHT * order:
            break
    runs = sliding_window_view(taps, order + 1, axis=1)[:, complete]
    runs = runs.reshape(len(taps), -1, order + 1)
    gram = runs.conj().mT @ runs
    gram += gram[:, ::-1, ::-1].conj()  # the same recursion holds backwards
    ridge = (NOISE_FLOOR * np.trace(gram, axis1=1, axis2=2).real + np.finfo(float).tiny) / order
    weights = np.linalg.solve(
        gram[:, :-1, :-1] + ridge[:, None, None] * np.eye(order), gram[:, :-1, -1:]
    ).mT
    series = np.pad(taps, ((0, 0), (0, horizon), (0, 0)))
    for at in range(order, series.shape[1]):
        if at >= len(whole) or not whole[at]:
            series[:, at : at + 1] = weights @ series[:, at - order : at]
    return series[:, len(whole) :]


def _pooled_spectrum(
    taps: Taps, tones: Complex[np.ndarray, "frames dopplers"]
) -> tuple[Float[np.ndarray, " dopplers"], float]:
    """By the iterative adaptive approach, which has no side lobes; and the noise at its floor."""
    frames, dopplers = tones.shape
    series = taps.swapaxes(0, 1).reshape(frames, -1)
    gram = series @ series.conj().T / series.shape[1]
    gram += NOISE_FLOOR * np.trace(gram) / frames * np.eye(frames)
    density = np.ones(dopplers)
    for _ in range(POOLED_UPDATES):
        filters = np.linalg.solve((tones * density) @ tones.conj().T, tones)
        filters /= (tones.conj() * filters).sum(axis=0).real
        density = frames * (filters.conj() * (gram @ filters)).sum(axis=0).real
    cells = min(series.shape[1], MOST_INDEPENDENT_CELLS)
    return density, np.quantile(density, QUIET_SHARE) * cells / gammaincinv(cells, QUIET_SHARE)


def _blur(
    cycles: Float[np.ndarray, " dopplers"],
    density: Float[np.ndarray, " dopplers"],
    frames: int,
    antennas: int,
) -> Float[np.ndarray, "dopplers dopplers"]:
    """Spreads some of each line over the resolution, toward where all taps have their power.

    From few antennas the likeliest spectrum is a few lines, whose intervals are far too narrow.
    """
    gaps = (cycles[:, None] - cycles + frames / 2) % frames - frames / 2
    near, share = density**0.5 / (1 + gaps**2), 0.5 / antennas
    return (1 - share) * np.eye(len(near)) + share * near / near.sum(axis=1, keepdims=True)


def _extrapolated(
    taps: Taps,
    past: Complex[np.ndarray, "frames dopplers"],
    future: Complex[np.ndarray, "horizon dopplers"],
    noise: float,
    blur: Float[np.ndarray, "dopplers dopplers"],
) -> tuple[Taps, Complex[np.ndarray, "taps horizon horizon"]]:
    frames = len(past)
    likeliest = (abs(past.conj().T @ taps) ** 2).mean(axis=2) / (frames**2 * BINS_PER_FRAME)
    for _ in range(TAP_UPDATES + 1):
        spectrum = likeliest @ blur
        covariance = (past * spectrum[:, None]) @ past.conj().T + noise * np.eye(frames)
        filters = (np.linalg.inv(covariance) @ past).conj().mT
        correlation = filters @ taps
        expected = np.einsum("sgt,tg->sg", filters, past).real
        likeliest = spectrum * (abs(correlation) ** 2).mean(axis=2) / expected
    lines = future * spectrum[:, None]
    explained = (lines @ filters) @ (past @ lines.conj().mT)
    return lines @ correlation, lines @ future.conj().T - explained
