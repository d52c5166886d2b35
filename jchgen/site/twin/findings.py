"""What training says that it found in a site's measurements, and what it could not know."""

import numpy as np
from jaxtyping import Complex, Float

from jchgen.base.console import note
from jchgen.radio.band import LIGHT_M_PER_S, Band
from jchgen.radio.joint_extraction import Found
from jchgen.radio.noise import LEAST_NOISE, Shares
from jchgen.site.twin.wavefronts import Repairs
from jchgen.site.twin.witnesses import Wavefronts

# Shares of the power that are worth a line.
NOTED_REST, NOTED_WRAPS, NO_PHASE = 0.05, 0.002, 0.1
# Users whose gains agree within this have been through an AGC, or were normalised.
EVEN_GAINS_DB = 0.5


def path_shares(
    gains: Complex[np.ndarray, "users paths pairs"],
) -> Float[np.ndarray, "users paths"]:
    """Of all users' power, with each user counted alike."""
    shares = (abs(gains) ** 2).sum(axis=-1)
    return shares / (shares.sum(axis=1, keepdims=True) * len(shares))


def describe_levels(noise: Shares, gain_db: Float[np.ndarray, " users"]) -> bool:
    """Returns whether the users are noisy."""
    if noisy := bool(np.median(noise) > LEAST_NOISE):
        low, high = np.quantile(10 * np.log10(1 / noise.clip(1e-6, 0.99) - 1), (0.1, 0.9))
        note(f"Most users have an SNR of {low:.0f} to {high:.0f} dB. Draws are without the noise.")
    if len(gain_db) > 10 and gain_db.std() < EVEN_GAINS_DB:
        note("All users have the same gain, as after an AGC. So draws have no path loss either.")
    return noisy


def describe_wideband(band: Band, found: Found, fronts: Wavefronts, repairs: Repairs) -> None:
    shares = path_shares(found.gains)
    phase_share = np.sum(shares * fronts.trust)
    faults = {
        "no common clock": repairs.own_clocks,
        "no sign of a common phase": phase_share < NO_PHASE,
        f"positions that are off by about {repairs.position_error_m:.2g} m in x and in y": (
            repairs.position_error_m
        ),
    }
    if found_faults := [text for text, holds in faults.items() if holds]:
        note(f"The users have {', '.join(found_faults)}.")
    if phase_share >= NO_PHASE:
        note(f"Sources give the carrier's phase for {phase_share:.0%} of the power.")
    if (rest := np.mean((found.rest - found.noise) / (1 - found.noise))) > NOTED_REST:
        note(
            f"Warning: besides noise, the paths leave out {rest:.0%} of the channels' power. Check "
            "the panels and the antenna order, or raise --paths."
        )
    if not repairs.synchronised:
        note("Their delays show no common clock, so sources are placed by angles alone.")
    elif band.period:
        period_m = band.period * band.metres_per_turn
        wrapped = np.sum(shares * (fronts.length > period_m))
        if wrapped + np.sum(shares * (fronts.length > period_m / 2)) / 20 > NOTED_WRAPS:
            note(
                f"Delays wrap around at {period_m / LIGHT_M_PER_S * 1e9:,.0f} ns "
                f"({period_m:,.0f} m) here. Geometry unwraps {wrapped:.1%} of the power. Every "
                "other path keeps the earliest delay that it can have. If that is wrong, it shows "
                "only between these subcarriers."
            )
