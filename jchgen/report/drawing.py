"""Pieces that several figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Integer
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from jchgen.base.bootstrap import Interval
from jchgen.radio.panels import Site
from jchgen.report.sheets import Scale
from jchgen.site.evaluation.delays import tap_delays_s

# The first and the last beam are neighbours, so the colours close a circle.
BEAM_COLOURS = (
    "#5e3c99",
    "#0072b2",
    "#56b4e9",
    "#009e73",
    "#d9cf2b",
    "#e69f00",
    "#d55e00",
    "#cc79a7",
)
# Map coordinates are longer than a tick has room for.
LONGEST_TICK_M = 10_000

Positions = Float[np.ndarray, "n coordinates"]


def whole_ticks() -> MaxNLocator:
    return MaxNLocator(5, integer=True, min_n_ticks=1)


def log_x(ax: Axes, values: Sequence[float]) -> None:
    """With as many ticks as have room."""
    low, high = min(values) / 1.7, max(values) * 1.7
    decades = np.log10(high / low)
    ax.set(xscale="log", xlim=(low, high))
    ax.xaxis.set(major_formatter="{x:,g}", minor_formatter=NullFormatter())
    steps = (1, 2, 5) if decades < 1.7 else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=steps, numticks=6))


def draw_intervals(
    ax: Axes, x: Sequence[float], y: Sequence[float], ends: Sequence[Interval | None], **style: Any
) -> None:
    ax.plot(x, y, **style)
    known = [(at, *each) for at, each in zip(x, ends, strict=True) if each]
    if known:
        ax.vlines(*np.transpose(known), color=style["color"], linewidth=0.7)


def draw_distribution(ax: Axes, values: np.ndarray, number: int = 0, **style: Any) -> None:
    shares = np.linspace(0, 1, 201)
    ax.plot(np.quantile(values, shares), shares, markevery=(10 + 7 * number % 40, 40), **style)
    ax.set(ylabel="share of channels below")
    ax.xaxis.set_major_locator(MaxNLocator(4))


def horizontal_beam(
    site: Site, profiles: Float[np.ndarray, "n beams"]
) -> Integer[np.ndarray, " n"]:
    """The column of the strongest beam, with broadside at 0. A lone column has only rows."""
    count = _horizontal_beams(site)
    index = profiles.argmax(-1) // (profiles.shape[-1] // count)
    return (index + count // 2) % count - count // 2


def _horizontal_beams(site: Site) -> int:
    return site.bs_panel.columns if site.bs_panel.columns > 1 else site.bs_panel.rows


def draw_beam_power(ax: Axes, site: Site, profile: Float[np.ndarray, " beams"]) -> Scale:
    grid = np.fft.fftshift(profile.reshape(site.bs_panel.columns, -1).T)
    bottom, left = (-(count // 2) - 0.5 for count in grid.shape)
    extent = left, left + grid.shape[1], bottom, bottom + grid.shape[0]
    in_db = 10 * np.log10(grid / grid.max() + 1e-9)
    image = ax.imshow(in_db, vmin=-25, vmax=0, aspect="auto", extent=extent, origin="lower")
    ax.set(xlabel="horizontal beam", ylabel="vertical beam")
    ax.xaxis.set_major_locator(whole_ticks())
    ax.yaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
    return Scale(image, "power over the peak (dB)")


def draw_delay_profile(
    ax: Axes, site: Site, profile: Float[np.ndarray, " taps"], **style: Any
) -> None:
    """Delays wrap around, so the plot begins a quarter of their range before the peak."""
    count = len(profile)
    taps = np.arange(count) - count // 4
    in_db = 10 * np.log10(profile[taps] / profile.max() + 1e-9)
    delays_ns = 1e9 * abs(tap_delays_s(site)[1]) * taps
    ax.plot(delays_ns, in_db, markevery=max(count // 8, 1), **style)
    ax.set(xlabel="delay after the peak (ns)", ylabel="power over the peak (dB)", ylim=(-50, 2))
    ax.xaxis.set_major_locator(MaxNLocator(5))


def draw_map(
    ax: Axes,
    site: Site,
    positions: Positions,
    values: Float[np.ndarray, " n"],
    label: str,
    training: Positions | None = None,
    **style: Any,
) -> Scale:
    middle = np.median(positions[:, :2], axis=0)
    origin = np.where(abs(middle) > LONGEST_TICK_M, middle.round(-2), 0)
    size = np.clip(5000 / len(positions), 1.5, 16)
    x, y = (positions[:, :2] - origin).T
    dots = ax.scatter(x, y, c=values, s=size, lw=0, rasterized=True, **style)
    if training is not None:
        size = np.clip(1200 / len(training), 1, 10)
        marks: Any = {"marker": "+", "s": size, "color": "k", "lw": 0.35, "rasterized": True}
        ax.scatter(*(training[:, :2] - origin).T, label="training user", **marks)
    for position in filter(None, (x.bs_position for x in site.each_bs())):
        x, y = position[:2] - origin
        ax.scatter(x, y, 40, "white", marker="^", edgecolor="k", label="BS")
    for axis, name, start in zip((ax.xaxis, ax.yaxis), "xy", origin, strict=True):
        shift = f" {'−' if start > 0 else '+'} {abs(start):,.0f}" if start else ""
        axis.set_label_text(f"{name}{shift} (m)")
        axis.set_major_locator(MaxNLocator(4))
    ax.set_aspect("equal", adjustable="datalim")
    return Scale(dots, label)


def draw_beam_map(
    ax: Axes,
    site: Site,
    positions: Positions,
    profiles: Float[np.ndarray, "n beams"],
    training: Positions | None = None,
) -> Scale:
    count = _horizontal_beams(site)
    circle = LinearSegmentedColormap.from_list("beams", [*BEAM_COLOURS, BEAM_COLOURS[0]])
    colours = LinearSegmentedColormap.from_list(
        "beams", circle(np.arange(max(count, 2)) / count), max(count, 2)
    )
    low, beams = -(count // 2) - 0.5, horizontal_beam(site, profiles)
    style: Any = {"cmap": colours, "vmin": low, "vmax": low + count}
    scale = draw_map(ax, site, positions, beams, "strongest beam", training, **style)
    return scale._replace(ticks=whole_ticks())
