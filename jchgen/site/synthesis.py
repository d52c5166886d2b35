"""Sample into a file or a dataset folder, a shard at a time."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jchgen.base.console import note
from jchgen.base.devices import on_cpu
from jchgen.base.hashing import fingerprint
from jchgen.data.dataset import POSITION_BYTES, Columns
from jchgen.data.outputs import Output, rows_per_shard
from jchgen.site.model import SiteModel

LARGEST_SHARD_BYTES = 2**30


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
    settings = model.settings(steps, order)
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
            local = model.draw_local(stop - first, seed, first)
            where, marks = model.site_map.to_user(local), np.zeros(len(local), bool)
        else:
            where, marks = positions[first:stop], far[first:stop]
            local = model.site_map.to_local(where)
        channels = model.sample_local(local, draws, settings, seed, first, on_progress)
        return {"channels": channels, "positions": where, "far": marks}

    provenance = {
        "command": "sample",
        "settings": {"positions": positions_id, "draws": draws, "steps": steps, "seed": seed},
        "model_hash": model.fingerprint(),
    }
    row_bytes = (draws or 1) * (8 * math.prod(model.site.channel_shape) + POSITION_BYTES)
    per_shard = rows_per_shard(row_bytes)
    if not on_cpu():  # a shard is then one full batch, which goes to the disk without a copy
        filling = min(model.full_batch // (draws or 1), LARGEST_SHARD_BYTES // row_bytes)
        per_shard = max(per_shard, filling)
    out.write_rows(
        "sampling",
        model.site,
        provenance,
        make_rows,
        count=count,
        row_bytes=row_bytes,
        per_shard=per_shard,
        order=order,
    )
    return order
