"""Sample into a file or a dataset folder, a shard at a time."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jchgen.base.console import note
from jchgen.base.hashing import fingerprint
from jchgen.data.dataset import POSITION_BYTES, Columns
from jchgen.data.outputs import Output
from jchgen.site.model import SiteModel


def synthesise(
    model: SiteModel,
    positions: Float[np.ndarray, "n coordinates"] | int,
    out: Output,
    *,
    draws: int | None,
    steps: int | None,
    seed: int,
    antenna_order: str | None = None,
) -> str:
    """Write channels at `positions`, or at that many random ones. Returns their antenna order."""
    order = out.antenna_order(antenna_order, model.site.antenna_order)
    if isinstance(positions, int):
        count, positions_id = positions, str(positions)
    else:
        count, positions_id = len(positions), fingerprint([positions])
        far = model.is_far(positions)
        if far.any():
            note(
                f"Warning: {far.sum():,} of {count:,} positions are far from all training users, "
                "so their channels are guesses. The output marks them as `far`. Check the units."
            )

    def make_rows(first: int, stop: int, on_progress: Callable[[int], None]) -> Columns:
        if isinstance(positions, int):
            where = model.draw_positions(stop - first, seed=seed, first=first)
            marks = np.zeros(len(where), bool)
        else:
            where, marks = positions[first:stop], far[first:stop]
        channels = model.sample(
            where,
            draws=draws,
            steps=steps,
            seed=seed,
            first=first,
            antenna_order=order,
            on_progress=on_progress,
        )
        return {"channels": channels, "positions": where, "far": marks}

    provenance = {
        "command": "sample",
        "settings": {"positions": positions_id, "draws": draws, "steps": steps, "seed": seed},
        "model_hash": model.fingerprint(),
    }
    channel_bytes = 8 * math.prod(model.site.channel_shape)
    out.write_rows(
        "sampling",
        model.site,
        provenance,
        make_rows,
        count=count,
        row_bytes=(draws or 1) * (channel_bytes + POSITION_BYTES),
        order=order,
    )
    return order
