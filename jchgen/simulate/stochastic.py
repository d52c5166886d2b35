"""3GPP channels for a site's BS, panels and positions: a baseline that knows no buildings."""

import hashlib
import importlib.metadata
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from jchgen.base.console import progress
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Natural, as_json, checked
from jchgen.data.dataset import (
    ASSUMED_HEIGHT_M,
    Columns,
    Recipe,
    concatenate,
    cut,
    require_finite,
    with_height,
)
from jchgen.data.outputs import write_output
from jchgen.radio.panels import Site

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
    site: Site, positions: Float[np.ndarray, "n coordinates"], settings: StochasticExport, out: Path
) -> int:
    recipe = stochastic_recipe(site, positions, settings)
    count = settings.count or len(positions)
    with progress("simulating", count) as bar:

        def make_shard(shard: int) -> Columns:
            columns = recipe.make_shard(shard)
            bar.reach(min((shard + 1) * USERS_PER_SHARD, count))
            return columns

        size_bytes = 8 * count * math.prod(site.channel_shape)
        write_output(out, replace(recipe, make_shard=make_shard), count, size_bytes)
    return count


def stochastic_recipe(
    site: Site, positions: Float[np.ndarray, "n coordinates"], settings: StochasticExport
) -> Recipe:
    settings = checked(settings)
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

    from jchgen.simulate.sionna_phy import site_channels

    def make_shard(shard: int) -> Columns:
        rng = np.random.default_rng((settings.seed, shard))
        rows = np.arange(shard * USERS_PER_SHARD, min((shard + 1) * USERS_PER_SHARD, count))
        users = {"positions": positions[order[rows % len(order)]]}
        parts = []
        for batch in cut(users, max(VALUES_PER_CALL // math.prod(site.channel_shape), 1)):
            local = with_height(batch["positions"]) - origin
            channels, los = site_channels(settings.model, site, bs_height, local, rng)
            parts.append({"channels": channels, **batch, "los": los})
        columns = concatenate(parts)
        require_finite(f"Sionna's {settings.model}", columns["channels"], rows[0])
        return columns

    provenance = {
        "command": "export stochastic",
        "settings": as_json(settings),
        "site": as_json(site),
        "positions": hashlib.sha256(positions.tobytes()).hexdigest()[:16],
        "sionna-no-rt": importlib.metadata.version("sionna-no-rt"),
    }
    return Recipe(site, provenance, math.ceil(count / USERS_PER_SHARD), make_shard)
