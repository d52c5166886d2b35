"""What a drive test gets wrong and the paths can put right: positions, and the users' clocks.

The direct path's angles say where its user stood, and its delay then gives that user's clock.
Any other user takes the clock at which its paths agree with its neighbours'.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jchgen.radio.band import Band
from jchgen.radio.extraction import apertures, wrapped
from jchgen.radio.joint_extraction import ERROR_SHARE, Found
from jchgen.radio.panels import Site
from jchgen.radio.paths import frequency_steps
from jchgen.site.neighbours import nearest_rows
from jchgen.site.twin.geometry import Geometry

# Only a user's strongest paths are tried as the direct one, or matched with a neighbour's.
DIRECT_AMONG, MATCHED_PATHS = 3, 8
# A direction cosine errs by this at least.
COSINE_FLOOR = 0.002
# Errors of position that are tried, as shares of the users' distance from the BS.
POSITION_ERRORS = np.geomspace(1e-3, 0.1, 15)
# The log odds by which the users must show that their positions are off.
LEAST_EVIDENCE = 20.0
NEIGHBOURS, ROUNDS = 8, 6
USERS_PER_PASS = 512


class Located(NamedTuple):
    places: Float[np.ndarray, "n 3"]
    error_m: float
    """The standard deviation of the given x and y. 0: none shows."""
    direct: Int[np.ndarray, " n"]
    """Which path is the direct one, or −1."""


def locate(site: Site, geometry: Geometry, found: Found) -> Located:
    places, nowhere = geometry.places.astype(float), np.full(len(geometry.places), -1)
    if (bs_place := geometry.bs_place(site)) is None or not apertures(site)[2]:
        return Located(geometry.places, 0.0, nowhere)
    steps, sees = np.array(frequency_steps(site.panels)[2:]), apertures(site)[2:] > 0

    def cosines(where: np.ndarray) -> np.ndarray:
        ray = site.in_bs_axes(where - bs_place)
        return (ray[:, 1:] / (np.linalg.norm(ray, axis=1, keepdims=True) + 1e-9))[:, sees]

    tried, steps, axes = np.s_[:, :DIRECT_AMONG], steps[sees], 2 + np.flatnonzero(sees)
    misfit = (
        wrapped(found.frequencies[tried][..., axes] - (cosines(places) * steps)[:, None]) / steps
    )
    own = (ERROR_SHARE * found.errors[tried][..., axes] / steps) ** 2 + COSINE_FLOOR**2
    shares = (abs(found.gains[tried]) ** 2).mean(axis=-1)
    nudges = 1e-3 * np.eye(3)[:2]
    slopes = np.stack([cosines(places + x) - cosines(places) for x in nudges], axis=-1) / 1e-3

    def odds(error_m: float, misfit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That each path is the direct one and not any other; and the step that it asks for."""
        spread = error_m**2 * (slopes @ slopes.mT)[:, None] + own[..., None] * np.eye(sees.sum())
        pull = np.linalg.solve(spread, misfit[..., None])
        square = (misfit * pull[..., 0]).sum(axis=-1)
        # Other paths lie within about a fifth of a cosine of the direct one.
        density = 0.2 ** sees.sum() / np.linalg.det(spread) ** 0.5 * (1 + square / 6) ** -4
        return shares * density, error_m**2 * (slopes.mT[:, None] @ pull)[..., 0]

    def evidence(error_m: float) -> float:
        return np.log1p(odds(error_m, misfit)[0].sum(axis=1)).sum()

    errors = np.median(np.linalg.norm(places - bs_place, axis=1)) * POSITION_ERRORS
    # A panel that is turned a little shifts every user's angles alike, and moves nobody.
    likely = odds(errors[-4], misfit)[0][:, 0] > 1
    if likely.any():
        misfit -= np.median(misfit[likely, 0], axis=0)
    error_m = float(max(errors, key=evidence))
    if error_m == errors[0] or evidence(error_m) < evidence(0.0) + LEAST_EVIDENCE:
        error_m = 0.0
    chances, moves = odds(error_m, misfit)
    best = np.arange(len(places)), chances.argmax(axis=1)
    sure = chances[best] > 1
    places[:, :2] += moves[best] * sure[:, None]
    return Located(places.astype(np.float32), error_m, np.where(sure, best[1], nowhere))


def on_one_clock(
    site: Site, band: Band, geometry: Geometry, found: Found, direct: np.ndarray
) -> Found:
    """With each user's delays shifted. `direct` is as in `Located`."""
    places, metres = geometry.places.astype(float), band.metres_per_turn / (2 * np.pi)
    lengths, users = found.frequencies[..., 4] * metres, np.arange(len(places))
    ranges = np.full(len(places), np.ptp(places, axis=0).max() / 2)
    if (bs_place := geometry.bs_place(site)) is not None:
        ranges = np.linalg.norm(places - bs_place, axis=1)
    offsets = ranges - lengths[users, np.maximum(direct, 0)]

    others = nearest_rows(geometry.anchors, geometry.anchors, NEIGHBOURS, leave_own_out=True)
    free: Bool[np.ndarray, " n"] = direct < 0
    known = np.where(free, 0.1, 1.0)
    for _ in range(ROUNDS):
        for some in np.array_split(users[free], max(2, free.sum() // USERS_PER_PASS)):
            votes = _votes(site, band, places, found, some, others[some])
            offsets[some], known[some] = _agreed(
                band, *votes, offsets[others[some]], known[others[some]], offsets[some]
            )
    frequencies = found.frequencies.copy()
    frequencies[..., 4] += offsets[:, None] / metres
    return found._replace(frequencies=frequencies)


def _votes(
    site: Site,
    band: Band,
    places: Float[np.ndarray, "users 3"],
    found: Found,
    some: Int[np.ndarray, " n"],
    others: Int[np.ndarray, "n neighbours"],
) -> tuple[Float[np.ndarray, "n neighbours votes"], Float[np.ndarray, "n neighbours votes"]]:
    """By how many metres each user's clock is ahead of a neighbour's, and each vote's weight.

    Each path votes with the neighbour's path most like it, once for either side of the UE's panel.
    """
    steps = np.array(frequency_steps(site.panels))
    frequencies = found.frequencies[:, :MATCHED_PATHS]
    sizes = np.sqrt((abs(found.gains[:, :MATCHED_PATHS]) ** 2).mean(axis=-1))
    own, theirs = frequencies[some, None], frequencies[others]
    gaps = wrapped(own[..., None, :4] - theirs[:, :, None, :, :4]) / steps
    alike = np.exp(-np.sum((gaps / 0.1) ** 2 * (apertures(site) > 0), axis=-1) / 2)
    alike *= sizes[some, None, :, None] * sizes[others][:, :, None]
    match = np.take_along_axis(theirs[..., 4], alike.argmax(axis=-1), axis=-1)
    step = (places[some, None] - places[others])[:, :, None]
    aside = own[..., :2] / steps[:2]
    ahead = np.sqrt(np.maximum(1 - np.sum(aside**2, axis=-1), 0)) * (apertures(site)[0] > 0)
    later = (match - own[..., 4]) * band.metres_per_turn / (2 * np.pi)
    later -= np.sum(aside * step[..., 1:], axis=-1)
    votes = np.concatenate([later - ahead * step[..., 0], later + ahead * step[..., 0]], axis=-1)
    return votes, np.tile(alike.max(axis=-1), 2)


def _agreed(
    band: Band,
    votes: Float[np.ndarray, "n neighbours votes"],
    weights: Float[np.ndarray, "n neighbours votes"],
    their_offsets: Float[np.ndarray, "n neighbours"],
    their_certainty: Float[np.ndarray, "n neighbours"],
    so_far: Float[np.ndarray, " n"],
) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """The offset with the most votes near it, and how certain it is, from 0.1 to 1."""
    period = band.metres_per_turn * (band.period or 1e6)
    tap = band.metres_per_turn / np.ptp(band.steps)
    flat = len(votes), votes.shape[1] * votes.shape[2]
    votes = np.column_stack([(votes + their_offsets[..., None]).reshape(flat), so_far])
    weights = (weights * their_certainty[..., None]).reshape(flat)
    weights = np.pad(weights, ((0, 0), (0, 1)), constant_values=1e-3)
    gaps = (votes[:, None] - votes[..., None] + period / 2) % period - period / 2
    near = weights[:, None] * np.exp(-((gaps / tap) ** 2) * 2)
    best = np.arange(len(votes)), near.sum(axis=-1).argmax(axis=1)
    support = near[best].sum(axis=-1)
    return votes[best] + (near * gaps)[best].sum(axis=-1) / support, np.clip(support, 0.1, 1)
