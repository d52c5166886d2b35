"""Fidelity of generated channels (section IV of the site paper), in float64 on the host."""

import chex
import numpy as np
import scipy  # loads `stats`, which is slow to import, only when it is used
from jaxtyping import Complex, Float
from scipy.special import entr

from jchgen.data.dataset import Columns, gain_db
from jchgen.radio.beamspace import to_beams
from jchgen.radio.panels import Site

PERCENTILES = (5, 25, 50, 75, 95)
WITH_PERCENTILES = ("cosine", "beam_distance", "beam_distance_wrapped")


def beam_profile(
    site: Site, channels: Complex[np.ndarray, "*batch ue bs"]
) -> Float[np.ndarray, "*batch beams"]:
    """Power per BS beam (eq. 19), over all polarisations, at unit length."""
    power = abs(to_beams(site, channels.astype(np.complex128))) ** 2
    power = power.reshape(*channels.shape[:-2], *site.by_polarisation).sum(axis=(-4, -3, -2))
    return power / np.linalg.norm(power, axis=-1, keepdims=True)


def effective_rank(channels: Complex[np.ndarray, "*batch ue bs"]) -> Float[np.ndarray, "*batch"]:
    """Eq. 20 and 21."""
    modes = np.linalg.svd(channels.astype(np.complex128), compute_uv=False) ** 2
    return np.exp(entr(modes / modes.sum(axis=-1, keepdims=True)).sum(axis=-1))


def per_channel(
    site: Site,
    truth: Complex[np.ndarray, "n ue bs"],
    generated: Complex[np.ndarray, "n draws ue bs"],
) -> Columns:
    """Scores with a row per position and a column per draw, for `summarise`."""
    chex.assert_shape(generated, (len(truth), None, *site.channel_shape))  # or they would broadcast
    p, q = beam_profile(site, truth)[:, None], beam_profile(site, generated)
    grid = (site.bs_panel.columns, site.bs_panel.rows)
    true_beam, beam = (np.stack(np.unravel_index(x.argmax(-1), grid), axis=-1) for x in (p, q))
    gap = abs(true_beam - beam)
    scores = {
        "cosine": (p * q).sum(axis=-1),  # eq. 18
        "beam_distance": np.linalg.norm(gap, axis=-1),  # eq. 17
        "beam_distance_wrapped": np.linalg.norm(np.minimum(gap, grid - gap), axis=-1),
        "gain_error_db": abs(gain_db(generated, kept_axes=2) - gain_db(truth)[:, None]),
        "true_rank": effective_rank(truth),
        "rank": effective_rank(generated),
    }
    if (draws := q.shape[1]) > 1:
        scores["error"] = np.linalg.norm(p - q, axis=-1)
        others = sum(np.linalg.norm(q - q[:, [draw]], axis=-1) for draw in range(draws))
        scores["spread"] = others / (draws - 1)
    return scores


def summarise(scores: Columns) -> dict[str, float]:
    summary = {name: scores[name].mean() for name in WITH_PERCENTILES}
    summary["gain_error_db"] = scores["gain_error_db"].mean()
    summary["rank_w1"] = scipy.stats.wasserstein_distance(
        scores["true_rank"], scores["rank"].ravel()
    )
    if "spread" in scores:
        # A proper score: unlike the cosine, it gains nothing from too little variety.
        error, spread = scores["error"].mean(), scores["spread"].mean()
        summary["energy"] = error - spread / 2
        summary["spread_over_error"] = spread / max(error, 1e-12)
    for name in WITH_PERCENTILES:
        values = np.percentile(scores[name], PERCENTILES)
        summary |= {f"{name}_p{at}": value for at, value in zip(PERCENTILES, values, strict=True)}
    return {name: float(value) for name, value in summary.items()}
