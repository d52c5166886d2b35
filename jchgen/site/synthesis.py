"""Sample into a file or a dataset folder, a shard at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base.console import note
from jchgen.base.devices import on_cpu
from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.data.dataset import POSITION_BYTES, Columns, Timing
from jchgen.data.geography import to_degrees
from jchgen.data.outputs import Output, rows_per_shard
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.radio.subcarriers import describe_grid
from jchgen.site.family import Settings
from jchgen.site.model import SiteModel
from jchgen.site.tracks import Tracks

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
    **others: Any,
) -> str:
    """Write channels or paths at `positions`, or at that many random ones.

    `others` are of `SiteModel.settings`. Returns the antenna order.
    """
    order = out.antenna_order(antenna_order, model.site.antenna_order)
    settings = model.settings(steps, order, served=isinstance(positions, int), **others)
    site, extrapolated = _site_of(model, settings)
    if settings.output == "paths" and not out.is_file:
        raise UserError(f"--out {out.path}: paths go into an .npz or a .mat file.")
    if not isinstance(positions, int):
        far = model.is_far(positions)
        _warn_if_far(int(far.sum()), len(far), "positions are")

    def make_rows(first: int, stop: int, on_progress: Callable[[int], None]) -> Columns:
        if isinstance(positions, int):
            local = model.draw_local(stop - first, seed, first)
            where, marks = model.site_map.to_user(local), np.zeros(len(local), bool)
        else:
            where, marks = positions[first:stop], far[first:stop]
            local = model.site_map.to_local(where)
        made = model.sample_local(local, draws, settings, seed, first, on_progress)
        columns = made._asdict() if settings.output == "paths" else {"channels": made}
        columns |= {"positions": where, "far": marks, "extrapolated": extrapolated(len(where))}
        if site.projection and out.is_file:
            columns["latitude"], columns["longitude"] = to_degrees(site.projection, where).T[:2]
        return {name: column for name, column in columns.items() if column is not None}

    row_bytes = (draws or 1) * (8 * math.prod(site.channel_shape) + POSITION_BYTES)
    if settings.output == "paths":
        one = model.sample_local(np.zeros((1, 3), np.float32), None, settings)
        row_bytes = (draws or 1) * sum(x.nbytes for x in one if x is not None) + POSITION_BYTES
    recorded = {"draws": draws, "steps": steps, "seed": seed}
    _write(model, settings, positions, recorded, out, site, make_rows, row_bytes)
    return order


def synthesise_sequences(
    model: SiteModel,
    tracks: Tracks | int,
    out: Output,
    *,
    frames: int | None,
    frame_period_s: float | None,
    speed_kmh: tuple[float, float] | None,
    seed: int,
    antenna_order: str | None = None,
    **others: Any,
) -> str:
    """Write the CSI along `tracks`, or along that many random ones. Returns the antenna order."""
    order = out.antenna_order(antenna_order, model.site.antenna_order)
    if not isinstance(tracks, int):
        frames = tracks.shape[1]
    assert frames
    settings = model.settings(None, order, served=isinstance(tracks, int), frames=frames, **others)
    site, extrapolated = _site_of(model, settings)
    strayed = np.zeros(2, int)  # far tracks, and all that this call made

    def make_rows(first: int, stop: int, on_progress: Callable[[int], None]) -> Columns:
        if isinstance(tracks, int):
            assert frame_period_s is not None
            assert speed_kmh is not None
            motion = frames, frame_period_s, speed_kmh
            where = model.draw_tracks(stop - first, *motion, seed=seed, first=first)
        else:
            where = tracks[first:stop]
        local = model.localise(where).local
        far = model.is_far(where.reshape(-1, where.shape[2])).reshape(-1, frames).max(axis=1)
        strayed[:] += far.sum(), len(far)
        columns = {
            "csi": model.sample_local(local, None, settings, seed, first, on_progress),
            "far": far,
            "extrapolated": extrapolated(len(where)),
            "tracks": where if out.is_file else None,
        }
        return {name: column for name, column in columns.items() if column is not None}

    # A sequence's panel is that of all its antennas, in our order.
    panel = (
        site.bs_panel if site.ue_panel.size == site.bs_count == 1 and order == OUR_ORDER else None
    )
    timing = Timing(frame_period_s, panel, site.subcarriers_hz)
    row_bytes = frames * (8 * math.prod(site.channel_shape) + POSITION_BYTES)
    recorded = {
        "frame_period_s": frame_period_s,
        "speed_kmh": speed_kmh and list(speed_kmh),
        "seed": seed,
    }
    _write(model, settings, tracks, recorded, out, timing, make_rows, row_bytes)
    _warn_if_far(strayed[0], strayed[1], "tracks go")
    return order


def _site_of(model: SiteModel, settings: Settings) -> tuple[Site, Callable[[int], Any]]:
    """That of the output, and its column `extrapolated` for so many rows, if it needs one."""
    if not (grid := settings.subcarriers_hz):
        return model.site, lambda _: None
    if outside := model.is_extrapolated(grid).sum():
        assert model.site.subcarriers_hz
        note(
            f"Warning: {outside:,} of {len(grid):,} subcarriers are outside the measured band of "
            f"{describe_grid(model.site.subcarriers_hz)}, so the channels there are an "
            "extrapolation. The output marks its rows as `extrapolated`."
        )
    site = replace(model.site, subcarriers_hz=grid)
    return site, lambda rows: np.ones(rows, bool) if outside else None


def _warn_if_far(far: int, count: int, what: str) -> None:
    if far:
        note(
            f"Warning: {far:,} of {count:,} {what} far from all training users, "
            "so their channels are guesses. The output marks them as `far`. Check the units."
        )


def _write(
    model: SiteModel,
    settings: Settings,
    where: np.ndarray | int,
    recorded: dict[str, Any],
    out: Output,
    info: Site | Timing,
    make_rows: Callable[[int, int, Callable[[int], None]], Columns],
    row_bytes: int,
) -> None:
    count, name = (
        (where, str(where)) if isinstance(where, int) else (len(where), fingerprint([where]))
    )
    # Without the defaults, so that a folder that an earlier release began still resumes.
    for field, default in Settings._field_defaults.items():
        if (value := getattr(settings, field)) != default:
            recorded[field] = list(value) if isinstance(value, tuple) else value
    provenance = {
        "command": "sample",
        "settings": {"positions": name, **recorded},
        "model_hash": model.fingerprint(),
    }
    per_shard = rows_per_shard(row_bytes)
    if not on_cpu():  # a shard is then one full batch, which goes to the disk without a copy
        filling = model.batch_for(settings) // (recorded.get("draws") or 1)
        per_shard = max(per_shard, min(filling, LARGEST_SHARD_BYTES // row_bytes))
    out.write_rows(
        "sampling",
        info,
        provenance,
        make_rows,
        count=count,
        row_bytes=row_bytes,
        per_shard=per_shard,
        order=settings.antenna_order,
    )
