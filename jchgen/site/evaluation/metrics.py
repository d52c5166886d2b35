"""Fidelity of generated channels (section IV of the site paper), on the host."""

import itertools
from typing import Any

import chex
import numpy as np
from jaxtyping import Complex, Float
from scipy.special import entr

from jchgen.base.bootstrap import EXACT, Averages
from jchgen.data.dataset import Columns, concatenate, gain_db
from jchgen.data.narrowband import mid_band
from jchgen.radio.beamspace import to_beams
from jchgen.radio.panels import Site
from jchgen.site.evaluation import delays

CHUNK_VALUES = 2**21
# Capacity is at this mean SNR of a UE antenna, with equal power on the BS's antennas.
CAPACITY_SNR = 100
PERCENTILES = (5, 25, 50, 75, 95)
WITH_PERCENTILES = ("cosine", "beam_distance", "beam_distance_wrapped")
DISTRIBUTIONS = ("rank", "log_delay_spread")
TOP_BEAMS = (1, 3, 5)
# A beam in an exact null would lose without bound.
MOST_LOSS_DB = 60
MEANS = (
    *WITH_PERCENTILES,
    "match",
    "best_guess_match",
    "gain_error_db",
    "gain_bias_db",
    "gain_coverage",
    "diversity",
    *(f"top{count}_beam" for count in TOP_BEAMS),
    "beamforming_loss_db",
)


def beam_profile(
    site: Site, channels: Complex[np.ndarray, "*batch ue bs"]
) -> Float[np.ndarray, "*batch beams"]:
    """Power per BS beam (eq. 19), over all polarisations, at unit length."""
    power = abs(to_beams(site, channels.astype(np.complex128))) ** 2
    power = power.reshape(*channels.shape[:-2], *site.by_polarisation).sum(axis=(-4, -3, -2))
    return power / np.linalg.norm(power, axis=-1, keepdims=True)


def effective_rank(channels: Complex[np.ndarray, "*batch ue bs"]) -> Float[np.ndarray, "*batch"]:
    """Eq. 20 and 21."""
    return _rank(_modes(channels))


def _rank(modes: Float[np.ndarray, "*batch modes"]) -> Float[np.ndarray, "*batch"]:
    return np.exp(entr(modes).sum(axis=-1))


def _modes(channels: Complex[np.ndarray, "*batch ue bs"]) -> Float[np.ndarray, "*batch modes"]:
    """Their shares of the power."""
    modes = np.linalg.svd(channels.astype(np.complex128), compute_uv=False) ** 2
    return modes / modes.sum(axis=-1, keepdims=True)


def per_channel(
    site: Site,
    truth: Complex[np.ndarray, "n ue bs *subcarriers"],
    generated: Complex[np.ndarray, "n draws ue bs *subcarriers"],
) -> Columns:
    """Scores with a row per position and a column per draw, for `summarise`.

    A `profile` or a `delay_profile` is that of the first draw.
    """
    chex.assert_shape(generated, (len(truth), None, *site.channel_shape))  # or they would broadcast
    generated = as_measured(site, truth, generated)
    true, drawn = _traits(site, truth[:, None]), _traits(site, generated)
    p, q = true["pattern"], drawn["pattern"]
    grid = (site.bs_panel.columns, site.bs_panel.rows)
    true_beam, beam = (
        np.stack(np.unravel_index(x["profile"].argmax(-1), grid), axis=-1) for x in (true, drawn)
    )
    gap, excess_db = abs(true_beam - beam), drawn["gain_db"] - true["gain_db"]
    scores = {
        "cosine": (p * q).sum(axis=-1),  # eq. 18
        "match": delays.match(truth, generated),
        "beam_distance": np.linalg.norm(gap, axis=-1),  # eq. 17
        "beam_distance_wrapped": np.linalg.norm(np.minimum(gap, grid - gap), axis=-1),
        "gain_error_db": abs(excess_db),
        "gain_bias_db": excess_db,
        "capacity": drawn["capacity"],
        "true_capacity": true["capacity"],
    } | _beam_choice(true["profile"], drawn["profile"])
    for name in drawn.keys() & set(DISTRIBUTIONS):
        scores |= {f"true_{name}": true[name][:, 0], name: drawn[name]}
    for name in drawn.keys() & {"profile", "delay_profile"}:
        scores[name] = drawn[name][:, 0].astype(np.float32)
    if (draws := q.shape[1]) > 1:
        scores["error"] = np.linalg.norm(p - q, axis=-1)
        others = sum(np.linalg.norm(q - q[:, [draw]], axis=-1) for draw in range(draws))
        scores["spread"] = others / (draws - 1)
        inside = (excess_db.min(axis=1) <= 0) & (excess_db.max(axis=1) >= 0)
        scores["gain_coverage"] = inside * (draws + 1) / (draws - 1)
    return scores


def _beam_choice(
    true: Float[np.ndarray, "n 1 beams"], drawn: Float[np.ndarray, "n draws beams"]
) -> Columns:
    """If a BS chose its Fourier beam by the draw."""
    choices = np.argsort(-drawn, axis=-1, kind="stable")[..., : max(TOP_BEAMS)]
    kept = np.take_along_axis(true, choices, axis=-1) / true.max(axis=-1, keepdims=True)
    scores = {f"top{count}_beam": kept[..., :count].max(axis=-1) > 1 - 1e-6 for count in TOP_BEAMS}
    loss_db = -10 * np.log10(np.maximum(kept[..., 0], 10 ** (-MOST_LOSS_DB / 10)))
    return scores | {"beamforming_loss_db": loss_db}


def as_measured(
    site: Site,
    truth: Complex[np.ndarray, "n ue bs *subcarriers"],
    generated: Complex[np.ndarray, "n draws ue bs *subcarriers"],
) -> Complex[np.ndarray, "n draws ue bs *subcarriers"]:
    """Empty at the subcarriers that the truth leaves empty."""
    if site.subcarriers_hz is None or (used := truth.any(axis=(1, 2), keepdims=True)).all():
        return generated
    return generated * np.expand_dims(used, 1)


def traits(site: Site, channels: Complex[np.ndarray, "n ue bs *subcarriers"]) -> Columns:
    """Each channel's `gain_db`, `rank` and beam `profile`; with delays, its `delay_profile` too."""
    rows, parts = max(CHUNK_VALUES // channels[0].size, 1), []
    for first in range(0, len(channels), rows):
        part = _traits(site, channels[first : first + rows, None])
        parts.append({name: x[:, 0] for name, x in part.items() if name != "pattern"})
    return concatenate(parts)


def _traits(site: Site, channels: Complex[np.ndarray, "n draws ue bs *subcarriers"]) -> Columns:
    """Draws are compared by their `pattern`, which has unit length."""
    one = mid_band(site, channels)
    common = {
        "gain_db": gain_db(channels, kept_axes=2),
        "rank": _rank(modes := _modes(one)),
        "capacity": np.log2(1 + CAPACITY_SNR * one.shape[-2] * modes).sum(axis=-1),
    }
    if not delays.has_delays(site):
        return common | dict.fromkeys(("profile", "pattern"), beam_profile(site, one))
    power = delays.beam_delay_power(site, channels)
    beams, taps = power.sum(axis=-1), power.sum(axis=-2)
    return common | {
        "profile": beams / np.linalg.norm(beams, axis=-1, keepdims=True),
        "pattern": np.sqrt(power).reshape(*power.shape[:2], -1),  # so that weak paths count too
        "delay_profile": taps,
        "log_delay_spread": np.log10(delays.delay_spread_s(site, taps)),
    }


def summarise(scores: Columns, over: Averages = EXACT) -> dict[str, Any]:
    summary = {name: over.grand_mean(scores[name]) for name in MEANS if name in scores}
    for name in filter(scores.__contains__, DISTRIBUTIONS):
        summary[f"{name}_w1"] = over.wasserstein(scores[f"true_{name}"], scores[name])
    capacity, true_capacity = (over.grand_mean(scores[x]) for x in ("capacity", "true_capacity"))
    summary["capacity_ratio"] = capacity / true_capacity
    if "spread" in scores:
        # A proper score: unlike the cosine, it gains nothing from too little variety.
        error, spread = over.grand_mean(scores["error"]), over.grand_mean(scores["spread"])
        summary["energy"] = error - spread / 2
        summary["spread_over_error"] = spread / np.maximum(error, 1e-12)
    for name, at in itertools.product(WITH_PERCENTILES, PERCENTILES):
        summary[f"{name}_p{at}"] = over.quantile(scores[name], at / 100)
    return {name: x if np.ndim(x) else float(x) for name, x in summary.items()}


def by_row(scores: Columns) -> Columns:
    """Means over the draws."""
    rows = {name: x.reshape(len(x), -1).mean(axis=1) for name, x in sorted(scores.items())}
    return rows | ({"energy": rows["error"] - rows["spread"] / 2} if "spread" in rows else {})
