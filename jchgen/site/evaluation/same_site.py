"""Refuse channels that are not of a run's site, or not at its scale.

Each limit is far from what the least typical users of the run's own site give.
"""

import numpy as np
from jaxtyping import Float, Integer
from scipy.special import stdtrit

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.data.dataset import Columns, gain_db, row_count, take, with_height
from jchgen.data.places import SAME_PLACE_M
from jchgen.radio.panels import Site
from jchgen.radio.steering import direct_path, is_dominated
from jchgen.radio.subcarriers import describe_grid
from jchgen.site.evaluation.metrics import beam_profile
from jchgen.site.neighbours import NeighbourSearch

MOST_ROWS = 1000
ENOUGH_ROWS = 20
FARTHEST_M, FARTHEST_DIAMETERS = 500.0, 3
# Users in shadow are about 25 dB weaker than their nearest neighbours with line of sight.
NOTED_DB, REFUSED_DB = 10.0, 45.0
DEEPEST_SHADOW_DB = 60.0
SAME_BEAMS_COSINE = 0.8
FEW_DIRECT, MANY_DIRECT = 0.15, 0.8
PEERS = 16
LEAST_LIKENESS = 0.1
CHANCE_OF_WRONG_REFUSAL = 1e-5
REMEDY = "Give channels of that site, in the coordinates and antenna order of its training data."


def require_same_settings(name: str, site: Site, run: str, trained: Site) -> None:
    """Of what both state."""
    slacks = {"bs_position": 0.5, "carrier_hz": 1e-6 * (site.carrier_hz or 0)}  # for float32
    turn = abs(trained.in_bs_axes(np.eye(3)) - site.in_bs_axes(np.eye(3))).max()
    for key in (
        "bs_panel",
        "ue_panel",
        "bs_position",
        "carrier_hz",
        "bs_orientation_deg",
        "bs_count",
        "projection",
    ):
        ours, theirs = getattr(trained, key), getattr(site, key)
        unstated = key != "bs_count" and getattr(Site, key, None) in (ours, theirs)
        close = key == "bs_orientation_deg" and turn < np.deg2rad(1)
        if ours == theirs or unstated or close:
            continue
        if key not in slacks or not np.allclose(ours, theirs, rtol=0, atol=slacks[key]):
            raise UserError(
                f"{name} is of another site: {key} is {theirs}, in {run} {ours}. {REMEDY}"
            )


def require_same_subcarriers(name: str, site: Site, run: str, trained: Site) -> None:
    ours, theirs = trained.subcarriers_hz, site.subcarriers_hz
    if ours and theirs and (len(ours) != len(theirs) or not np.allclose(ours, theirs, 1e-6, 1)):
        raise UserError(
            f"{name} has {describe_grid(theirs)}, and {run} has {describe_grid(ours)}. The "
            "baselines copy training channels, so both need the same subcarriers. To compare "
            "narrowband channels, give --data with --subcarrier."
        )


def require_like_channels(name: str, test: Columns, run: str, site: Site, train: Columns) -> None:
    """Compare each of `test` with the nearest of `train`. Both are narrowband, and not zeros."""
    shared = min(each["positions"].shape[1] for each in (test, train))
    search = NeighbourSearch(train["positions"][:, :shared])
    distances, nearest = (x[:, 0] for x in search.nearest(test["positions"][:, :shared]))
    neighbours = take(train, nearest)
    profiles, their_profiles = (beam_profile(site, x["channels"]) for x in (test, neighbours))

    diameter = np.linalg.norm(np.ptp(search.places, axis=0))
    cause = None
    if distances.min() > max(FARTHEST_M, FARTHEST_DIAMETERS * diameter):
        cause = f"its users are {distances.min():,.0f} m or more from all training users"
    elif _direct_share(site, test) < FEW_DIRECT and _direct_share(site, train) > MANY_DIRECT:
        cause = "its channels with line of sight do not point from the BS to their users"
    elif _unlike_neighbours(site, train, search, profiles, distances, nearest):
        cause = "its beams are unlike those of the training users at the same places"
    if cause:
        raise UserError(f"{name} is of another site than {run}: {cause}. {REMEDY}")

    offset_db = np.median(gain_db(test["channels"]) - gain_db(neighbours["channels"]))
    finding = (
        f"{name} is {abs(offset_db):.0f} dB {'stronger' if offset_db > 0 else 'weaker'} than the "
        f"nearest training channels of {run}."
    )
    same_beams = np.median((profiles * their_profiles).sum(axis=1)) > SAME_BEAMS_COSINE
    a_few_in_shadow = offset_db < 0 and row_count(test) < ENOUGH_ROWS and not same_beams
    if abs(offset_db) > (DEEPEST_SHADOW_DB if a_few_in_shadow else REFUSED_DB):
        raise UserError(
            f"{finding} Give it at the scale of the training data, with the same path loss and "
            f"normalisation: a factor of about {10 ** (-offset_db / 20):.2g}."
            + (" If they are in deep shadow, give them among others." if a_few_in_shadow else "")
        )
    if abs(offset_db) > NOTED_DB:
        note(f"{finding} If that is not the users' own doing, its scale is another.")


def _direct_share(site: Site, samples: Columns) -> float:
    """Of the users with line of sight, those whose direct path dominates. NaN if too few."""
    rows = np.flatnonzero(samples.get("los", []))[:MOST_ROWS]
    if site.bs_position is None or len(rows) < ENOUGH_ROWS:
        return np.nan
    path = direct_path(site, with_height(samples["positions"][rows]) - site.bs_position)
    return is_dominated(site, samples["channels"][rows].astype(np.complex128), path).mean()


def _unlike_neighbours(
    site: Site,
    train: Columns,
    search: NeighbourSearch,
    profiles: Float[np.ndarray, "n beams"],
    distances: Float[np.ndarray, " n"],
    nearest: Integer[np.ndarray, " n"],
) -> bool:
    """Whether users are under a third as like their neighbours as training users at that distance.

    Likeness is the cosine of the beam profiles, less what a random training user gives.
    """
    nearest, rows = np.unique(nearest, return_index=True)  # so that the pairs are independent
    apart, peers = search.nearest(search.places[nearest], PEERS)
    least_m = distances[rows].clip(min=SAME_PLACE_M)
    as_far = apart > least_m[:, None]
    paired = as_far.any(axis=1)
    if (count := paired.sum()) < 3:
        return False
    channels, peer = train["channels"], peers[paired, as_far[paired].argmax(axis=1)]
    typical = beam_profile(site, channels[:: -(-len(channels) // MOST_ROWS)]).mean(axis=0)
    peculiar = beam_profile(site, channels[nearest[paired]]) - typical
    found = (profiles[rows[paired]] * peculiar).sum(axis=1)
    expected = (beam_profile(site, channels[peer]) * peculiar).sum(axis=1)
    lack = expected / 2 - found
    doubt = stdtrit(count - 1, 1 - CHANCE_OF_WRONG_REFUSAL) * lack.std(ddof=1) / np.sqrt(count)
    return expected.mean() > max(LEAST_LIKENESS, 3 * found.mean()) and lack.mean() > doubt
