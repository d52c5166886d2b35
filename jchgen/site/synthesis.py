"""Sample into a file or a dataset folder, a shard at a time."""

import hashlib
import math
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jchgen.base.console import note, progress
from jchgen.data.dataset import SHARD_BYTES, Columns, Recipe
from jchgen.data.outputs import output_order, write_output
from jchgen.site.model import SiteModel


def synthesise(
    model: SiteModel,
    positions: Float[np.ndarray, "n coordinates"] | int,
    out: Path,
    *,
    draws: int | None,
    steps: int | None,
    seed: int,
    antenna_order: str | None = None,
) -> str:
    """Write channels at `positions`, or at that many random ones. Returns their antenna order."""
    order = output_order(out, antenna_order, model.site.antenna_order)
    if isinstance(positions, int):
        count, positions_id = positions, str(positions)
    else:
        count, positions_id = len(positions), hashlib.sha256(positions.tobytes()).hexdigest()[:16]
        far = model.is_far(positions)
        if far.any():
            note(
                f"Warning: {far.sum():,} of {count:,} positions are far from all training users, "
                "so their channels are guesses. The output marks them as `far`. Check the units."
            )
    position_bytes = 8 * (draws or 1) * math.prod(model.site.channel_shape)
    rows = max(SHARD_BYTES // position_bytes, 1)

    with progress("sampling", count) as bar:

        def make_shard(shard: int) -> Columns:
            first = shard * rows
            if isinstance(positions, int):
                where = model.draw_positions(min(rows, count - first), seed=seed, first=first)
                marks = np.zeros(len(where), bool)
            else:
                where, marks = positions[first : first + rows], far[first : first + rows]
            channels = model.sample(
                where,
                draws=draws,
                steps=steps,
                seed=seed,
                first=first,
                antenna_order=order,
                on_progress=lambda done: bar.reach(first + done),
            )
            return {"channels": channels, "positions": where, "far": marks}

        provenance = {
            "command": "sample",
            "settings": {"positions": positions_id, "draws": draws, "steps": steps, "seed": seed},
            "model_hash": model.fingerprint(),
        }
        recipe = Recipe(model.site, provenance, math.ceil(count / rows), make_shard)
        write_output(out, recipe, count, count * position_bytes, order)
    return order
