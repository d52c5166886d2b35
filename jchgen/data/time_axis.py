"""Notice CSI whose time runs along another axis, so that what seem to be frames are not."""

import numpy as np
from jaxtyping import Complex, Float, Inexact

from jchgen.base.errors import UserError

PROBED_ROWS = 48
PROBED_FRAMES = 32
PROBED_ENTRIES = 64
FEWEST_PAIRS = 8
MOST = 0.6
# A longer last axis is more likely subcarriers than transmit antennas.
MOST_STREAMS = 4
# The distance of two frames that have three quarters of their power in common.
ALIKE = 0.25
FEWEST_PACKETS = 24
STEADY_DB = 1.0


def require_time_along_frames(
    what: str, csi: Complex[np.ndarray, "n frames antennas subcarriers"], remedy: str
) -> None:
    """Refuse rows that are packets, such as [packet, tone, rx, tx]. Unclear CSI passes."""
    # Null tones would be frames of zeros in every row, and lost packets rows of zeros.
    measured = np.count_nonzero(csi[:PROBED_ROWS], axis=(2, 3)) > 0
    in_use = np.flatnonzero(measured.any(axis=0))[:PROBED_FRAMES]
    probed = csi[np.ix_(np.flatnonzero(measured[:, in_use].all(axis=1)), in_use)]
    rows, frames = probed.shape[:2]
    longest = min(rows - FEWEST_PAIRS, frames // 3)
    lags = [lag for lag in (1, 2, 4, 7, 10) if lag <= longest]
    if not lags:
        return
    probed = probed[:, :, probed.any(axis=(0, 1))]
    # An odd stride, which does not stay on one subcarrier.
    probed = probed[..., :: probed.shape[-1] // PROBED_ENTRIES | 1].astype(np.complex128)
    if not (norms := np.linalg.norm(probed, axis=-1, keepdims=True)).all():
        return
    if csi.shape[-1] > MOST_STREAMS and _are_noisy_copies(probed):
        return
    # Magnitudes too, as a receiver may turn each antenna's phase from packet to packet.
    if any(_are_packets(x / norms, lags) for x in (probed, abs(probed))):
        raise UserError(
            f"{what} is read as sequences of {csi.shape[1]} frames, but time runs along its first "
            f"axis: each row goes on from the one before, as in [packet, tone, rx, tx]. {remedy}"
        )


def require_time_not_last(
    what: str, csi: Complex[np.ndarray, "frames antennas subcarriers"], remedy: str
) -> None:
    """Refuse a receiver's packets along the last axis. Only their random phases tell them apart.

    Subcarriers that keep their gains and their pattern have one path, and a steady step in phase.
    """
    slices = csi.reshape(-1, csi.shape[-1]).T
    slices = slices[slices.any(axis=1)][: 4 * FEWEST_PACKETS].astype(np.complex128)
    slices = slices[:, slices.any(axis=0)]
    if min(slices.shape) < FEWEST_PACKETS:
        return
    gains_db = 20 * np.log10(np.linalg.norm(slices, axis=1))
    patterns = abs(slices) - abs(slices).mean(axis=1, keepdims=True)
    repeated = (patterns[1:] * patterns[:-1]).sum() > (1 - ALIKE) * (patterns**2).sum()
    steps = np.angle((slices[1:] * slices[:-1].conj()).sum(axis=1))
    # Four times the step, which a pilot's symbols leave as it is.
    random = max(abs(np.exp(1j * n * steps).mean()) for n in (1, 4)) < 0.4
    if repeated and random and np.median(abs(np.diff(gains_db))) < STEADY_DB:
        raise UserError(
            f"{what} is read as {csi.shape[-1]} subcarriers, but time runs along that axis: it "
            f"repeats one channel at random phases, as a receiver's packets do. {remedy}"
        )


def _are_noisy_copies(rows: Complex[np.ndarray, "n frames entries"]) -> bool:
    """As in a sweep over noise: the same phase in all rows, and no drift from first to last."""
    near, far = (np.mean(abs(rows[lag:] - rows[:-lag]) ** 2) for lag in (1, len(rows) // 2))
    return bool(near < np.mean(abs(rows) ** 2) and far < 1.3 * near)


def _are_packets(frames: Inexact[np.ndarray, "n frames entries"], lags: list[int]) -> bool:
    """Whether most rows are like those before them, in a way that sequences are not.

    Windows cut from one recording are alike too. But those a lag apart are closest at a shift of
    as many frames or more, and where they overlap they are closer than two frames in a row.
    """
    shifts = np.arange(-(frames.shape[1] // 2), frames.shape[1] // 2 + 1)
    distances = []
    for lag in lags:
        later, earlier = frames[lag:], frames[:-lag]
        unshifted = _mean_distance(later, earlier)
        # Copies of one sequence are no recording.
        if not 1e-9 < np.median(unshifted) < ALIKE:
            return False
        pairs = 1 - abs(later @ earlier.conj().swapaxes(1, 2)) ** 2
        shifted = np.stack([np.diagonal(pairs, shift, 1, 2).mean(axis=1) for shift in shifts])
        if np.median(farthest := shifted.max(axis=0)) < 1e-3:  # as on a lone path
            return False
        apart = shifted.min(axis=0) > 1.5 * _mean_distance(later[:, 1:], later[:, :-1])
        if lag == 1 and np.mean(apart & (unshifted < 0.3 * farthest)) > MOST:
            return True
        beyond_noise = 1 - 2 / (len(later) * frames.shape[1]) ** 0.5
        distances.append((unshifted, shifted))
        # At the smaller lags too, as a periodic channel may come round again at one of them.
        if all(
            np.mean(none < some[abs(shifts) == lag].min(axis=0)) > MOST
            and none.mean() < beyond_noise * some[abs(shifts) >= lag].mean(axis=1).min()
            for none, some in distances
        ):
            return True
    return False


def _mean_distance(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, " n"]:
    """From 0 to 1, between frames of norm 1, whatever their phases."""
    return 1 - (abs((a * b.conj()).sum(axis=-1)) ** 2).mean(axis=1)
