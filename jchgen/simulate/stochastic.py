"""3GPP channels for a site's BS, panels and positions: a baseline that knows no buildings."""

import importlib.metadata
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.base.settings import Count, Natural, as_json, checked
from jchgen.data.dataset import (
    ASSUMED_HEIGHT_M,
    POSITION_BYTES,
    Columns,
    concatenate,
    cut,
    require_finite,
    with_height,
)
from jchgen.radio.panels import Site

if TYPE_CHECKING:  # `--help` reads this module
    from jchgen.data.outputs import Output

USERS_PER_SHARD = 2048
# Sionna holds every ray at every pair of antennas at once.
VALUES_PER_CALL = 2**15
CARRIERS_HZ = (0.5e9, 100e9)

Model = Literal["UMi", "UMa"]


@dataclass(frozen=True)
class StochasticExport:
    model: Model = "UMi"
    """TR 38.901's urban microcell (street canyon) or urban macrocell."""
    count: Count | None = None
    """Channels to make, going round the positions in random order. None: one at each, in order."""
    seed: Natural = 0
    """Seed of the channels."""


def export_stochastic(
    site: Site,
    positions: Float[np.ndarray, "n coordinates"],
    settings: StochasticExport,
    out: "Output",
) -> int:
    settings = checked(settings)
    if site.stations:
        raise UserError(f"The site has {site.bs_count} BSs, and these models have one.")
    if site.bs_position is None or site.carrier_hz is None:
        raise UserError(
            "3GPP channels need the BS's place and carrier: --bs-position, --carrier-hz."
        )
    if not CARRIERS_HZ[0] <= site.carrier_hz <= CARRIERS_HZ[1]:
        raise UserError(f"The carrier is {site.carrier_hz:g} Hz; TR 38.901 covers 0.5 to 100 GHz.")
    count = settings.count or len(positions)
    order = np.arange(len(positions))
    if settings.count is not None:
        order = np.random.default_rng(settings.seed).permutation(order)
    # The model wants heights above flat ground, and computes in float32.
    ground = with_height(positions)[:, 2].min() - ASSUMED_HEIGHT_M
    origin = np.array([*site.bs_position[:2], ground])
    if (bs_height := site.bs_position[2] - ground) < ASSUMED_HEIGHT_M:
        raise UserError("TR 38.901's urban models need a BS above the lowest user.")

    from jchgen.data.outputs import rows_per_shard
    from jchgen.simulate.sionna_phy import site_channels

    row_bytes, per_shard = 8 * math.prod(site.channel_shape) + POSITION_BYTES, USERS_PER_SHARD
    if site.subcarriers_hz:
        per_shard = min(per_shard, rows_per_shard(row_bytes))

    def make_rows(first: int, stop: int, _: object) -> Columns:
        rng = np.random.default_rng((settings.seed, first // per_shard))
        users = {"positions": positions[order[np.arange(first, stop) % len(order)]]}
        parts = []
        for batch in cut(users, max(VALUES_PER_CALL // math.prod(site.by_polarisation), 1)):
            local = with_height(batch["positions"]) - origin
            channels, los = site_channels(settings.model, site, bs_height, local, rng)
            parts.append({"channels": channels, **batch, "los": los})
        columns = concatenate(parts)
        require_finite(f"Sionna's {settings.model}", columns["channels"], first)
        return columns

    provenance = {
        "command": "export stochastic",
        "settings": as_json(settings),
        "site": as_json(site),
        "positions": fingerprint([positions]),
        "sionna-no-rt": importlib.metadata.version("sionna-no-rt"),
    }
    out.write_rows(
        "simulating",
        site,
        provenance,
        make_rows,
        count=count,
        row_bytes=row_bytes,
        per_shard=per_shard,
    )
    return count
