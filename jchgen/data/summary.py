"""One pass over a dataset, in flat memory: exact counts and ranges, and a sample of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jchgen.base.console import progress
from jchgen.base.errors import UserError
from jchgen.data.dataset import (
    Columns,
    Dataset,
    Timing,
    concatenate,
    gain_db,
    has_signal,
    row_bytes,
    row_count,
    signal_key,
    take,
)
from jchgen.radio.panels import OUR_ORDER, Site
from jchgen.radio.subcarriers import describe_grid

SAMPLE_ROWS = 10_000
SAMPLE_BYTES = 2**25
# A map needs many users, however many subcarriers they have.
WIDEBAND_SAMPLE_BYTES = 2**27


@dataclass(frozen=True)
class Summary:
    info: Site | Timing
    facts: dict[str, str]
    sample: Columns
    """A random share of the rows that have a signal."""


def describe(info: Site | Timing) -> str:
    if isinstance(info, Timing):
        return "CSI sequences"
    band = f"; {describe_grid(info.subcarriers_hz)}" if info.subcarriers_hz else ""
    several = f"{info.bs_count} × " * (info.bs_count > 1)
    return f"channels ({several}BS {info.bs_panel}; UE {info.ue_panel}{band})"


def summarise(dataset: Dataset[Any]) -> Summary:
    info, key, rng = dataset.info, signal_key(dataset.info), np.random.default_rng(0)
    rows = reached = in_sight = 0
    gaps = np.zeros(2, int)
    extremes: list[np.ndarray] = []
    kept: list[Columns] = []
    share, wideband = 1.0, isinstance(info, Site) and info.subcarriers_hz
    room = WIDEBAND_SAMPLE_BYTES if wideband else SAMPLE_BYTES
    with progress("reading", len(dataset.blocks)) as bar:
        for number, whole in enumerate(dataset.blocks):
            usable = has_signal(whole)
            block = whole if usable.all() else take(whole, usable)
            rows, reached = rows + row_count(whole), reached + row_count(block)
            if key == "csi":
                lost = whole[key] == 0
                gaps += lost.all(axis=(2, 3)).any(axis=1).sum(), lost.sum()
            bar.reach(number + 1)
            if not row_count(block):
                continue
            in_sight += int(block.get("los", np.zeros(0)).sum())
            values = np.column_stack(
                [gain_db(block[key]), *block.get("positions", np.empty((0, 0))).T]
            )
            extremes = [
                np.min([values.min(0), *extremes], 0),
                np.max([values.max(0), *extremes], 0),
            ]

            # Each row draws a lot. Halving the share that is kept thins all blocks alike.
            most = max(min(SAMPLE_ROWS, room // row_bytes(block)), 1)
            lots = rng.random(row_count(block))
            kept.append(take(block | {"lot": lots}, lots <= share))
            if sum(map(row_count, kept)) > most:
                pool = concatenate(kept)
                share = np.sort(pool["lot"])[most // 2]
                kept = [take(pool, pool["lot"] <= share)]
    if not reached:
        raise UserError(f"{dataset.name} has {rows:,} rows, and none of them has a signal.")
    sample, (low, high) = concatenate(kept), extremes
    del sample["lot"]

    facts = {"Holds": f"{rows:,} {describe(info)}"}
    if dataset.draws:
        facts["Draws"] = f"{dataset.draws:,} each of {rows // dataset.draws:,}"
    if dataset.unread:
        facts["Not read"] = ", ".join(dataset.unread)
    if isinstance(info, Site):
        facts |= _site_facts(info, rows - reached, low[1:], high[1:])
        if "los" in sample:
            facts["Line of sight"] = f"{in_sight:,} users ({in_sight / reached:.0%})"
    else:
        facts["Shape"] = "{} frames of {} antennas × {} subcarriers".format(*sample[key].shape[1:])
        facts["With a frame of zeros"] = f"{gaps[0]:,}"
        facts["Not measured"] = f"{gaps[1] / rows / sample[key][0].size:.1%} of the values"
        facts |= _link_facts(info, sample)
    facts["Gain"] = f"{low[0]:.1f} to {high[0]:.1f} dB per coefficient"
    return Summary(info, facts, sample)


def _link_facts(link: Timing, sample: Columns) -> dict[str, str]:
    facts = dict.fromkeys(("Frame period", "Panel", "Subcarriers"), "not given")
    if link.frame_period_s:
        facts["Frame period"] = f"{link.frame_period_s:g} s"
    if link.panel:
        facts["Panel"] = str(link.panel)
    if hz := link.subcarriers_hz:
        uneven = len(hz) > 2 and not np.allclose(np.diff(hz), hz[1] - hz[0])
        facts["Subcarriers"] = f"{hz[0] / 1e6:g} to {hz[-1] / 1e6:g} MHz" + ", uneven" * uneven
    if "times_s" in sample and (steps := np.diff(sample["times_s"])).size:
        facts["Between frames"] = f"{steps.min():g} to {steps.max():g} s"
    if link.recorded:
        facts["Recorded"] = "each frame has a phase and timing of its own"
    if link.past:
        facts["History"] = f"the first {link.past} frames"
    return facts


def _site_facts(site: Site, without_path: int, low: np.ndarray, high: np.ndarray) -> dict[str, str]:
    ranges = (f"{axis} {a:.3f} to {b:.3f}" for axis, a, b in zip("xyz", low, high, strict=False))
    placed = [
        f"at {x.bs_position} m, turned by {x.bs_orientation_deg}°"
        if x.bs_position
        else "position not given"
        for x in site.each_bs()
    ]
    return {
        "Without a path": f"{without_path:,} users",
        "Antenna order": site.antenna_order + " (ours)" * (site.antenna_order == OUR_ORDER),
        "BS": "; ".join(dict.fromkeys(placed)),
        "Carrier": f"{site.carrier_hz / 1e9:g} GHz" if site.carrier_hz else "not given",
        "Positions": ", ".join(ranges) + " m",
    } | ({"Map": site.projection} if site.projection else {})
