"""Pieces that several figures share."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float, Integer
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import LogLocator, NullFormatter

from jchgen.radio.panels import Site
from jchgen.site.evaluation.delays import tap_delays_s


def plain_text() -> AbstractContextManager[None]:
    """For drawing: runs are named by users, whose dollar signs are not mathematics."""
    return matplotlib.rc_context({"text.parse_math": False, "font.size": 9})


def short(name: str, most: int = 22) -> str:
    return name if len(name) <= most else "…" + name[1 - most :]


def horizontal_beam(
    site: Site, profiles: Float[np.ndarray, "n beams"]
) -> Integer[np.ndarray, " n"]:
    """The column of the strongest beam, with broadside at 0. A lone column has only rows."""
    rows, columns = site.bs_panel.rows, site.bs_panel.columns
    index, count = (
        (profiles.argmax(-1) // rows, columns) if columns > 1 else (profiles.argmax(-1), rows)
    )
    return (index + count // 2) % count - count // 2


def draw_beam_power(ax: Axes, site: Site, profile: Float[np.ndarray, " beams"]) -> AxesImage:
    grid = np.fft.fftshift(profile.reshape(site.bs_panel.columns, -1).T)
    ax.set(xticks=[], yticks=[])
    return ax.imshow(10 * np.log10(grid / grid.max() + 1e-9), vmin=-25, vmax=0, aspect="auto")


def draw_delay_profile(
    ax: Axes, site: Site, profile: Float[np.ndarray, " taps"], **style: Any
) -> None:
    """Delays wrap around, so the plot begins a quarter of their range before the peak."""
    count = len(profile)
    taps = np.arange(count) - count // 4
    in_db = 10 * np.log10(profile[taps] / profile.max() + 1e-9)
    ax.plot(1e9 * abs(tap_delays_s(site)[1]) * taps, in_db, **style)
    ax.set(xlabel="ns after the peak", ylabel="dB below the peak", ylim=(-50, 2))


def draw_map(
    ax: Axes,
    site: Site,
    positions: Float[np.ndarray, "n coordinates"],
    values: Float[np.ndarray, " n"],
    label: str | None,
    **style: Any,
) -> None:
    size = np.clip(12_000 / len(positions), 3, 40)
    dots = ax.scatter(
        positions[:, 0], positions[:, 1], c=values, s=size, lw=0, rasterized=True, **style
    )
    if label:
        ax.figure.colorbar(dots, ax=ax, label=label)
    for position in filter(None, (x.bs_position for x in site.each_bs())):
        ax.scatter(*position[:2], marker="^", color="red", edgecolor="white", s=70)
        ax.annotate("BS", position[:2], xytext=(5, 5), textcoords="offset points")
    ax.set(xlabel="x (m)", ylabel="y (m)", facecolor="0.85")
    ax.set_aspect("equal", adjustable="datalim")


def draw_latency(ax: Axes, points: list[tuple[float, float]], score: str) -> None:
    """A dot for each (milliseconds, score), in the colours that lines take in that order."""
    for point in points:
        ax.plot(*point, "o")
    ax.set(title="Fidelity against latency", xlabel="ms for one", ylabel=score, xscale="log")
    ax.margins(0.2)
    ax.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=6))
