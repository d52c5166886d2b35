"""The prediction paper's metrics (eq. 13 to 16), at the data's own scale, in float64."""

from typing import Any

import chex
import numpy as np
from jaxtyping import Complex, Float

from jchgen.data.dataset import Columns

LEVELS = np.arange(1, 10) / 10
"""The nominal coverages of the reliability diagram."""


def per_frame(
    truth: Complex[np.ndarray, "n frames antennas subcarriers"],
    draws: Complex[np.ndarray, "n draws frames antennas subcarriers"],
    link_snr: Float[np.ndarray, " n"],
) -> Columns:
    """Scores with a row per sequence and a column per frame, for `summarise`.

    `link_snr` is γ of eq. 16, per unit of the data's power.
    """
    chex.assert_shape(draws, (len(truth), None, *truth.shape[1:]))  # or they would broadcast
    truth, draws = truth.astype(np.complex128), np.moveaxis(draws, 1, -1).astype(np.complex128)
    y = np.stack([truth.real, truth.imag], axis=2)
    x = np.sort(np.stack([draws.real, draws.imag], axis=2))
    true_rate, rates = (
        np.log2(1 + np.einsum("n,nfa...->nf...", link_snr, abs(h) ** 2)) for h in (truth, draws)
    )
    scores = {
        "error": (abs(draws.mean(axis=-1) - truth) ** 2).mean(axis=(2, 3)),
        "power": (abs(truth) ** 2).mean(axis=(2, 3)),
        "crps": _crps(x, y).mean(axis=(2, 3, 4)),
        "rate_crps": _crps(np.sort(rates), true_rate).mean(axis=2),
    }
    if (count := x.shape[-1]) > 1:
        # A calibrated ensemble scores its nominal level by the first, and less by the second.
        coverages = [_covered(x, y, (count + 1) * (1 - level) / 2 - 1) for level in LEVELS]
        scores["coverage"] = np.stack(coverages, axis=-1)
        scores["coverage90_linear"] = _covered(x, y, (count - 1) * 0.05)
    return scores


def summarise(scores: Columns) -> dict[str, Any]:
    """Averages over the horizon, and under "per_frame" each frame's own."""
    frames = {name: values.mean(axis=0) for name, values in scores.items()}
    frames["nmse"] = frames.pop("error") / frames.pop("power")
    reliability = frames.pop("coverage", None)
    if reliability is not None:
        frames["coverage90"] = reliability[:, -1]

    def in_db(figures: dict[str, Any]) -> dict[str, Any]:
        figures = {"nmse_db": 10 * np.log10(figures.pop("nmse") + 1e-30), **figures}
        return {name: value.tolist() for name, value in figures.items()}

    summary = in_db({name: values.mean() for name, values in frames.items()})
    if reliability is not None:
        summary["reliability"] = {
            "nominal": LEVELS.tolist(),
            "covered": reliability.mean(0).tolist(),
        }
    return summary | {"per_frame": in_db(frames)}


def _crps(
    ordered: Float[np.ndarray, "*shape draws"], y: Float[np.ndarray, "*shape"]
) -> Float[np.ndarray, "*shape"]:
    """The unbiased estimate, which for a point forecast is the absolute error."""
    count = ordered.shape[-1]
    half_spread = ordered @ (2.0 * np.arange(count) - count + 1) / max(count * (count - 1), 1)
    return abs(ordered - y[..., None]).mean(axis=-1) - half_spread


def _covered(
    ordered: Float[np.ndarray, "n frames 2 antennas subcarriers draws"],
    y: Float[np.ndarray, "n frames 2 antennas subcarriers"],
    place: float,
) -> Float[np.ndarray, "n frames"]:
    """The share of `y` within the draws at the fractional index `place` from either end."""
    index, fraction = int(max(place, 0)), max(place, 0) % 1
    low = ordered[..., index] + fraction * (ordered[..., index + 1] - ordered[..., index])
    high = ordered[..., -1 - index] + fraction * (
        ordered[..., -2 - index] - ordered[..., -1 - index]
    )
    return ((low <= y) & (y <= high)).mean(axis=(2, 3, 4))
