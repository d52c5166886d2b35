"""The prediction paper's metrics (eq. 13 to 16) and a precoder's, at the data's own scale."""

from collections.abc import Callable
from typing import Any

import chex
import numpy as np
from jaxtyping import Bool, Complex, Float

from jchgen.base.bootstrap import EXACT, Averages
from jchgen.data.dataset import Columns

LEVELS = np.arange(1, 10) / 10
"""The nominal coverages of the reliability diagram."""
BY_SUBCARRIER = ("sgcs", "rate", "perfect_rate", "rate_crps")


def per_frame(
    truth: Complex[np.ndarray, "n frames antennas subcarriers"],
    draws: Complex[np.ndarray, "n draws frames antennas subcarriers"],
    link_snr: Float[np.ndarray, " n"],
    best_guess: Complex[np.ndarray, "n frames antennas subcarriers"] | None = None,
    rounded: bool = False,
) -> Columns:
    """Sums with a row per sequence and a column per frame, for `summarise`.

    A zero in `truth` was not measured, and is not scored. But if a receiver has `rounded` it, that
    holds only for a whole antenna or subcarrier of a frame. `link_snr` is γ of eq. 16, per unit of
    the data's power. Without a `best_guess`, the mean of the draws is that.
    """
    chex.assert_shape(draws, (len(truth), None, *truth.shape[1:]))  # or they would broadcast
    measured, truth = truth != 0, truth.astype(np.complex128)
    if rounded:
        measured = measured.any(axis=2, keepdims=True) & measured.any(axis=3, keepdims=True)
    draws = np.moveaxis(draws, 1, -1).astype(np.complex128) * measured[..., None]
    guess = draws.mean(axis=-1) if best_guess is None else best_guess * measured.astype(float)
    y = np.stack([truth.real, truth.imag], axis=2)
    x = np.sort(np.stack([draws.real, draws.imag], axis=2))

    def rate(gain: np.ndarray) -> np.ndarray:
        return np.log2(1 + np.einsum("n,n...->n...", link_snr, gain))

    true_gain, guessed_gain, drawn_gains = ((abs(h) ** 2).sum(2) for h in (truth, guess, draws))
    # Of a maximum-ratio precoder that is made from the guess.
    gain = _share(abs((guess.conj() * truth).sum(axis=2)) ** 2, guessed_gain)
    scores = {
        "values": measured.sum(axis=(2, 3)),
        "subcarriers": measured.any(axis=2).sum(axis=2),
        "error": (abs(guess - truth) ** 2).sum(axis=(2, 3)),
        "power": true_gain.sum(axis=2),
        "crps": _crps(x, y).mean(axis=2).sum(axis=(2, 3)),
        "sgcs": _share(gain, true_gain).sum(axis=2),
        "rate": rate(gain).sum(axis=2),
        "perfect_rate": rate(true_gain).sum(axis=2),
        "rate_crps": _crps(np.sort(rate(drawn_gains)), rate(true_gain)).sum(axis=2),
    }
    if (count := x.shape[-1]) > 1:
        # A calibrated ensemble scores its nominal level by the first, and less by the second.
        places = (count + 1) * (1 - LEVELS) / 2 - 1
        scores["coverage"] = np.stack([_covered(x, y, measured, at) for at in places], axis=-1)
        scores["coverage90_linear"] = _covered(x, y, measured, (count - 1) * 0.05)
    return scores


def summarise(scores: Columns) -> dict[str, Any]:
    """`overall`, and under "per_frame" each frame's own scores: None if it was never measured."""
    scored, frames = scores["values"].any(axis=0), _by_frame(scores, EXACT)
    summary: dict[str, Any] = {name: float(x) for name, x in overall(scores).items()}
    if (reliability := frames.pop("coverage", None)) is not None:
        covered = reliability.mean(0).tolist()
        summary["reliability"] = {"nominal": LEVELS.tolist(), "covered": covered}
    by_frame = {
        name: np.where(scored, figures[scored.cumsum() - 1], np.array(None)).tolist()
        for name, figures in ({"nmse_db": _db(frames.pop("nmse"))} | frames).items()
    }
    return summary | {"per_frame": by_frame}


def overall(scores: Columns, over: Averages = EXACT) -> dict[str, Any]:
    """Averages over the horizon, and some scores of its first and last measured frame."""
    frames = _by_frame(scores, over)
    nmse, _ = frames.pop("nmse"), frames.pop("coverage", None)
    return {
        "nmse_db": _db(nmse.mean(axis=-1)),
        **{name: figures.mean(axis=-1) for name, figures in frames.items()},
        "nmse_first_db": _db(nmse[..., 0]),
        "nmse_last_db": _db(nmse[..., -1]),
        "sgcs_first": frames["sgcs"][..., 0],
    }


def by_row(scores: Columns) -> Columns:
    """Each sequence's scores over its horizon."""
    sums = {name: column.sum(axis=1, keepdims=True) for name, column in scores.items()}
    rows = _ratios(sums, lambda x: x[:, 0])
    rows.pop("coverage", None)
    return {"nmse_db": _db(rows.pop("nmse"))} | rows


def _by_frame(scores: Columns, over: Averages) -> Columns:
    scored = scores["values"].any(axis=0)
    return _ratios({name: column[:, scored] for name, column in scores.items()}, over.mean)


def _ratios(scores: Columns, total: Callable[[np.ndarray], np.ndarray]) -> Columns:
    sums = {name: total(column) for name, column in scores.items()}
    values, subcarriers = sums.pop("values"), sums.pop("subcarriers")
    ratios = {"nmse": sums.pop("error") / sums.pop("power")}
    for name, each in sums.items():
        ratios[name] = (each.T / (subcarriers if name in BY_SUBCARRIER else values).T).T
    return ratios | ({"coverage90": ratios["coverage"][..., -1]} if "coverage" in ratios else {})


def _db(nmse: Any) -> Any:
    return 10 * np.log10(nmse + 1e-30)


def _share(
    part: Float[np.ndarray, "*shape"], whole: Float[np.ndarray, "*shape"]
) -> Float[np.ndarray, "*shape"]:
    return part / np.where(whole, whole, 1)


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
    measured: Bool[np.ndarray, "n frames antennas subcarriers"],
    place: float,
) -> Float[np.ndarray, "n frames"]:
    """How many values lie within the draws at the fractional index `place` from either end."""
    index, fraction = int(max(place, 0)), max(place, 0) % 1
    low = ordered[..., index] + fraction * (ordered[..., index + 1] - ordered[..., index])
    high = ordered[..., -1 - index] + fraction * (
        ordered[..., -2 - index] - ordered[..., -1 - index]
    )
    return (((low <= y) & (y <= high)).mean(axis=2) * measured).sum(axis=(2, 3))
