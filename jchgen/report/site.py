"""The tables and the figure of a site evaluation."""

from typing import Any

from matplotlib.figure import Figure, SubFigure

from jchgen.data.dataset import row_count
from jchgen.report.drawing import draw_beam_power, plain_text, short
from jchgen.report.page import Report, Table
from jchgen.site.evaluation import Evaluation, Result
from jchgen.site.metrics import beam_profile, effective_rank

PICTURE_FILE = "beams.png"
GROUPS = {"all": "All users", "los": "With line of sight", "nlos": "Without line of sight"}
HEADINGS = {
    "cosine": "Cosine ↑",
    "beam_distance": "Beam dist. ↓",
    "beam_distance_wrapped": "Wrapped ↓",
    "rank_w1": "Rank W1 ↓",
    "energy": "Energy ↓",
}


def make_report(evaluation: Evaluation, settings: dict[str, Any]) -> Report:
    results = evaluation.runs + evaluation.baselines
    positions = row_count(evaluation.test)
    metrics = {
        "settings": settings,
        "test_samples": positions,
        "left_out_as_seen": evaluation.left_out,
        "runs": _by_name(evaluation.runs),
        "baselines": _by_name(evaluation.baselines),
    }
    summary = (
        f"{positions:,} channels at positions that no run trained on, against "
        f"{settings['draws']} generated draw(s) at each. The baselines copy a training channel."
    )
    tables = [
        Table.of(
            f"{GROUPS[group]} ({scores['positions']:,})",
            HEADINGS,
            {each.name: each.scores[group] for each in results},
        )
        for group, scores in results[0].scores.items()
    ]
    with plain_text():
        figure = _figure(evaluation)
    return Report("True and generated beams", summary, metrics, tables, figure)


def _by_name(results: list[Result]) -> dict[str, Any]:
    return {each.name: {"train_size": each.train_size, **each.scores} for each in results}


def _figure(evaluation: Evaluation) -> Figure:
    shown = [*evaluation.runs, evaluation.baselines[0]]
    heights = [0.6 + 1.1 * (1 + len(shown)), 3.2]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=heights)
    _draw_beams(figure.add_subfigure(grid[0]), evaluation, shown)
    _draw_users_and_ranks(figure.add_subfigure(grid[1]), evaluation, shown)
    return figure


def _draw_beams(figure: SubFigure, evaluation: Evaluation, shown: list[Result]) -> None:
    site, test, examples = evaluation.site, evaluation.test, evaluation.example_rows
    rows = [("true", beam_profile(site, test["channels"][examples]))]
    rows += [(each.name, each.example_profiles) for each in shown]
    axes = figure.subplots(len(rows), len(examples), squeeze=False)
    for row_axes, (name, profiles) in zip(axes, rows, strict=True):
        row_axes[0].set_ylabel(short(name), rotation=0, ha="right", va="center")
        for ax, profile in zip(row_axes, profiles, strict=True):
            image = draw_beam_power(ax, site, profile)
    for number, (ax, row) in enumerate(zip(axes[0], examples, strict=True), 1):
        sight = (", LoS" if test["los"][row] else ", NLoS") if "los" in test else ""
        ax.set_title(f"user {number}{sight}")
    figure.colorbar(image, ax=axes, label="dB below the peak", aspect=25, pad=0.015)
    figure.suptitle("Power per BS beam (horizontal × vertical, broadside in the middle)")


def _draw_users_and_ranks(figure: SubFigure, evaluation: Evaluation, shown: list[Result]) -> None:
    users, ranks = figure.subplots(1, 2)
    places = evaluation.test["positions"][:, :2]
    users.scatter(*places.T, s=4, color="0.7")
    for number, place in enumerate(places[evaluation.example_rows], 1):
        users.scatter(*place, s=16, color="C3")
        users.annotate(str(number), place, xytext=(3, 3), textcoords="offset points")
    if evaluation.site.bs_position is not None:
        users.scatter(*evaluation.site.bs_position[:2], marker="^", color="k")
        users.annotate(
            "BS", evaluation.site.bs_position[:2], xytext=(4, 4), textcoords="offset points"
        )
    users.set(title="Test users", xlabel="x (m)", ylabel="y (m)")
    users.set_aspect("equal", adjustable="datalim")

    lines = [ranks.ecdf(effective_rank(evaluation.test["channels"]), color="k")]
    lines += [ranks.ecdf(each.ranks) for each in shown]
    ranks.legend(lines, ["true", *(short(each.name) for each in shown)], loc="lower right")
    ranks.set(title="Effective rank", xlabel="rank", ylabel="share of channels below")
