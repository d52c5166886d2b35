"""Whether a generator copies its training channels, and how much its draws differ."""

from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from jchgen.base.bootstrap import EXACT, Averages

MOST_ROWS = 2000
# A channel is a near copy if it is closer to a training one than this share of real ones are.
NEAR_COPY_QUANTILE = 0.05
# Distances are from float32 products, which cannot resolve less.
FLOOR = 2e-3
PAIRS_PER_PRODUCT = 2**22

Channels = Complex[np.ndarray, "n ue bs"]


def distance_to_nearest(channels: Channels, train: Channels) -> Float[np.ndarray, " n"]:
    """The sine of the angle to the closest training channel, whatever their gains and phases."""
    a, b = _unit(channels), _unit(train).conj().T
    parts = np.array_split(a, len(a) * len(train) // PAIRS_PER_PRODUCT + 1)
    return _sine(np.concatenate([abs(part @ b).max(axis=1) for part in parts]))


def copying(
    generated: Float[np.ndarray, " n"], real: Float[np.ndarray, " n"], over: Averages = EXACT
) -> dict[str, Any]:
    """From the distances of generated and of held-out channels at the same positions."""
    return {
        "novelty": over.quantile(generated, 0.5) / over.quantile(real, 0.5),
        "near_copies": over.share_below(generated, over.quantile(real, NEAR_COPY_QUANTILE)),
    }


def diversity(draws: Complex[np.ndarray, "n draws ue bs"]) -> Float[np.ndarray, " n"]:
    """The same distance, between two draws at one position."""
    return _sine(abs((_unit(draws[:, 0]) * _unit(draws[:, -1]).conj()).sum(axis=1)))


def _unit(channels: Channels) -> Complex[np.ndarray, "n entries"]:
    flat = channels.reshape(len(channels), -1).astype(np.complex128)
    return (flat / np.linalg.norm(flat, axis=1, keepdims=True)).astype(np.complex64)


def _sine(cosine: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return np.sqrt(np.maximum(1 - cosine.astype(float) ** 2, FLOOR**2))
