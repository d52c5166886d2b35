"""The figures of a site evaluation."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jchgen.data.dataset import Columns, row_count
from jchgen.report.drawing import (
    draw_beam_power,
    draw_delay_profile,
    draw_latency,
    draw_map,
    horizontal_beam,
    short,
)
from jchgen.report.page import Picture
from jchgen.site.evaluation.delays import delay_spread_s
from jchgen.site.evaluation.scoring import Evaluation, Result
from jchgen.site.evaluation.tracks import mean_correlation

EXAMPLES = 6
MOST_MAPPED = 10_000
MOST_PER_FIGURE = 24


def maps(evaluation: Evaluation) -> Picture:
    site, shown = evaluation.site, _shown(evaluation)
    rows = _mapped(evaluation)
    places = evaluation.test["positions"][rows]
    true = horizontal_beam(site, evaluation.true["profile"][rows])
    style = {"cmap": "turbo", "vmin": true.min() - 0.5, "vmax": true.max() + 0.5}
    figure = Figure(figsize=(11, 3.1 * len(shown)), layout="constrained")
    for axes, result in zip(figure.subplots(len(shown), 3, squeeze=False), shown, strict=True):
        drawn = horizontal_beam(site, result.per_position["profile"][rows])
        error = 1 - result.per_position["cosine"][rows]
        draw_map(axes[0], site, places, true, None, **style)
        draw_map(axes[1], site, places, drawn, "horizontal beam", **style)
        draw_map(axes[2], site, places, error, "1 − cosine", cmap="magma_r", vmin=0, vmax=1)
        for ax, title in zip(axes, ("true", short(result.name, 36), "its error"), strict=True):
            ax.set_title(title)
    note = (
        "The strongest BS beam of each test user and of one draw, and the mean error of all draws."
    )
    return Picture("maps", "Dominant beam and error", note, figure)


def beams(evaluation: Evaluation) -> Picture:
    site, test, examples = evaluation.site, evaluation.test, _example_rows(evaluation.test)
    rows = [("true", evaluation.true["profile"][examples])]
    rows += [(each.name, each.per_position["profile"][examples]) for each in _shown(evaluation)]
    figure = Figure(figsize=(11, 0.6 + 1.1 * len(rows)), layout="constrained")
    axes = figure.subplots(len(rows), len(examples), squeeze=False)
    for row_axes, (name, profiles) in zip(axes, rows, strict=True):
        row_axes[0].set_ylabel(short(name), rotation=0, ha="right", va="center")
        for ax, profile in zip(row_axes, profiles, strict=True):
            image = draw_beam_power(ax, site, profile)
    for ax, row in zip(axes[0], examples, strict=True):
        ax.set_title(_user_title(test, row), size=8)
    figure.colorbar(image, ax=axes, label="dB below the peak", aspect=25, pad=0.015)
    note = "Horizontal × vertical, with broadside in the middle; one draw for each of some users."
    return Picture("beams", "Power per BS beam", note, figure)


def delays(evaluation: Evaluation) -> Picture:
    site, test, shown = evaluation.site, evaluation.test, _shown(evaluation)
    sources = [evaluation.true, *(each.per_position for each in shown)]
    colours = ["k", *(f"C{number}" for number in range(len(shown)))]
    examples = _example_rows(test)
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    grid = figure.add_gridspec(2, 4)
    for number, row in enumerate(examples):
        ax = figure.add_subplot(grid[divmod(number, 3)])
        for source, colour in zip(sources, colours, strict=True):
            draw_delay_profile(ax, site, source["delay_profile"][row], color=colour, lw=1)
        ax.set_title(_user_title(test, row), size=8)
    spreads = figure.add_subplot(grid[:, 3])
    lines = [
        spreads.ecdf(1e9 * delay_spread_s(site, source["delay_profile"]), color=colour)
        for source, colour in zip(sources, colours, strict=True)
    ]
    spreads.set(title="RMS delay spread", xlabel="ns", ylabel="share of channels below")
    _legend(figure, lines, shown)
    note = "One draw for each of some users, under a Hann window; and the spreads of all users."
    return Picture("delays", "Delay profiles", note, figure)


def match(evaluation: Evaluation) -> Picture:
    nearest = max(evaluation.baselines, key=lambda each: each.per_position["match"].mean())
    shown = [*evaluation.runs[:MOST_PER_FIGURE], nearest]
    rows, lines = _mapped(evaluation), -(-len(shown) // 2)
    figure = Figure(figsize=(11, 4.3 * lines), layout="constrained")
    for number, result in enumerate(shown):
        ax, values = figure.add_subplot(lines, 2, number + 1), result.per_position["match"]
        places = evaluation.test["positions"][rows]
        draw_map(ax, evaluation.site, places, values[rows], "match", vmin=0, vmax=1)
        ax.set_title(f"{short(result.name, 36)}: {values.mean():.2f}")
    note = "Of the best guess with each test user's channel. 1 is the channel itself."
    return Picture("match", "Match with the true channel", note, figure)


def tracks(evaluation: Evaluation) -> Picture:
    assert evaluation.tracks is not None
    (lags, true), shown = evaluation.tracks, _shown(evaluation)
    figure = Figure(figsize=(11, 4), layout="constrained")
    magnitude, error = figure.subplots(1, 2, sharex=True)
    lines = magnitude.plot(lags[1:], mean_correlation(true)[1:], "k.-")
    for result in shown:
        assert result.along_tracks is not None
        lines += magnitude.plot(lags[1:], mean_correlation(result.along_tracks)[1:], ".-")
        error.plot(lags[1:], mean_correlation(result.along_tracks - true)[1:], ".-")
    magnitude.set(title="Magnitude of the correlation", ylim=(0, 1.05))
    error.set(title="Error of the complex correlation", ylim=(0, None))
    for ax in (magnitude, error):
        ax.set(xlabel="wavelengths from the first point", xscale="log")
    _legend(figure, lines, shown)
    note = "Means over the tracks and the draws. A run's draws are consistent, if it can make such."
    return Picture("tracks", "Correlation along the tracks", note, figure)


def checks(evaluation: Evaluation) -> Picture:
    shown = _shown(evaluation)
    figure = Figure(figsize=(11, 3.8 + 0.1 * len(shown)), layout="constrained")
    ranks, copying, speed = figure.subplots(1, 3)
    lines = [ranks.ecdf(evaluation.true["rank"], color="k")]
    lines += [ranks.ecdf(each.ranks[:: -(-len(each.ranks) // MOST_MAPPED)]) for each in shown]
    ranks.set(title="Effective rank", xlabel="rank", ylabel="share of channels below")
    for distances in evaluation.real_distances:
        copying.ecdf(distances, color="k")
    for result, line in zip(shown, lines[1:], strict=True):
        copying.ecdf(result.distances, color=line.get_color())
    copying.set(title="Copying", xlabel="distance to the nearest training channel")
    key = "energy" if "energy" in shown[0].per_position else "cosine"
    draw_latency(speed, [(each.latency_ms, each.scores["all"][key]) for each in shown], key)
    _legend(figure, lines, shown)
    note = "A generator should follow the black curves. Latency is for one channel, to NumPy."
    return Picture("checks", "Rank, copying, and fidelity against latency", note, figure)


def _legend(figure: Figure, lines: list[Line2D], shown: list[Result]) -> None:
    names = ["true", *(short(each.name, 36) for each in shown)]
    figure.legend(lines, names, loc="outside lower center", ncols=min(len(names), 4))


def _user_title(test: Columns, row: int) -> str:
    sight = ("\nLoS" if test["los"][row] else "\nNLoS") if "los" in test else ""
    return "({:.0f}, {:.0f}) m".format(*test["positions"][row]) + sight


def _mapped(evaluation: Evaluation) -> slice:
    return np.s_[:: -(-row_count(evaluation.test) // MOST_MAPPED)]


def _shown(evaluation: Evaluation) -> list[Result]:
    """The runs, and the strongest baseline. The tables have everything."""
    best = min(
        evaluation.baselines,
        key=lambda each: each.scores["all"].get("energy", -each.scores["all"]["cosine"]),
    )
    return [*evaluation.runs[:MOST_PER_FIGURE], best]


def _example_rows(test: Columns) -> np.ndarray:
    """Evenly spread over the users with line of sight, then over those without."""
    order = np.argsort(~test.get("los", np.ones(row_count(test), bool)), kind="stable")
    return order[np.linspace(0, len(order) - 1, min(EXAMPLES, len(order))).astype(int)]
