"""The verdict, tables and figure of a downstream comparison."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jchgen.data.dataset import row_count
from jchgen.downstream.arms import Arm
from jchgen.downstream.trial import Outcome
from jchgen.report.drawing import plain_text, short
from jchgen.report.page import Picture, Report, Table
from jchgen.report.verdict import against_baseline, clear_sign

LEAST_GAIN_DB = 0.1
MARKERS = {"scarce": "x", "generator": "o", "free": "^", "stochastic": "s", "all": "*"}

Seeds = dict[Arm, np.ndarray]
"""A score for each seed."""


def compression(outcome: Outcome, settings: dict[str, Any]) -> Report:
    crnet, pca = (_seeds(outcome, name, "nmse_db") for name in ("CRNet", "PCA"))
    verdict = list(_verdicts(outcome, crnet, -1, "CRNet's NMSE"))
    for arms in _groups(outcome).values():
        best = min((arm for arm in arms if arm.group), key=lambda arm: crnet[arm].mean())
        if (plain := pca[arms[0]][0]) <= crnet[best].mean() + LEAST_GAIN_DB:
            verdict.append(
                f"From {best.group}, a simple baseline does as well as any CRNet: PCA on them "
                f"alone reaches {plain:.1f} dB, against {crnet[best].mean():.1f} dB."
            )
    columns = {"CRNet ↓": crnet, "PCA ↓": pca}
    tables = [
        _table(f"NMSE in dB, from {x}", arms, columns) for x, arms in _groups(outcome).items()
    ]
    with plain_text():
        figure = Figure(figsize=(11, 4.5), layout="constrained")
        axes = figure.subplots(1, 2, sharey=True)
        for ax, title, scores in zip(axes, ("CRNet", "PCA"), (crnet, pca), strict=True):
            _draw_by_size(ax, outcome, scores)
            ax.set_title(title)
        axes[0].set_ylabel("NMSE (dB)")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper")
    note = "Bars span one standard deviation over the seeds. Both codes are a quarter of a channel."
    if outcome.real_data.site.subcarriers_hz:
        _, taps, bs = outcome.real_data.test["channels"].shape
        note += f" A channel is {taps} delay taps × {bs} BS {settings['domain']} of one UE antenna."
    picture = Picture("compression", "NMSE against the number of real samples", note, figure)
    return _report("CSI compression", verdict, outcome, settings, tables, picture)


def alignment(outcome: Outcome, settings: dict[str, Any]) -> Report:
    in_db, linear = (
        {f"{probes} probes": _seeds(outcome, probes, key) for probes in outcome.scores}
        for key in ("snr_db", "linear_snr_db")
    )
    overall = {arm: np.mean([x[arm] for x in in_db.values()], axis=0) for arm in outcome.arms}
    verdict = list(_verdicts(outcome, overall, 1, "the SNR, over all probe counts,"))
    bound, genie = (scores["snr_db"] for scores in outcome.references.values())
    verdict.append(f"No beam can pass {bound:.1f} dB. A genie's Fourier beam gets {genie:.1f} dB.")
    tables = []
    for title, columns, key in (
        ("Mean of SNRs in dB", in_db, "snr_db"),
        ("Linear mean SNR, in dB", linear, "linear_snr_db"),
    ):
        note = ", ".join(f"{name} {x[key]:.2f}" for name, x in outcome.references.items()) + "."
        tables += [
            _table(f"{title}, from {x}", arms, columns, note)
            for x, arms in _groups(outcome).items()
        ]
    with plain_text():
        groups, probes = _groups(outcome), list(map(int, outcome.scores))
        figure = Figure(figsize=(10, 4.5 * len(groups)), layout="constrained")
        axes = figure.subplots(len(groups), squeeze=False)[:, 0]
        for ax, (group, arms) in zip(axes, groups.items(), strict=True):
            for arm in arms:
                _draw_line(ax, arm, arm.name, probes, [column[arm] for column in in_db.values()])
            for (name, scores), style in zip(outcome.references.items(), ("-", ":"), strict=True):
                ax.axhline(scores["snr_db"], color="k", linestyle=style, label=name)
            ax.set(title=f"From {short(group, 70)}", xlabel="probing pairs", xticks=probes)
            ax.set_ylabel("mean SNR (dB)")
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    note = "Bars span one standard deviation over the seeds."
    picture = Picture("alignment", "SNR against the number of probing pairs", note, figure)
    return _report("Beam alignment", verdict, outcome, settings, tables, picture)


def _seeds(outcome: Outcome, contest: str, key: str) -> Seeds:
    return {arm: np.array([x[key] for x in each]) for arm, each in outcome.scores[contest].items()}


def _groups(outcome: Outcome) -> dict[str, list[Arm]]:
    """Each begins with its scarce arm, and ends with `all real`."""
    names = dict.fromkeys(arm.group for arm in outcome.arms if arm.group)
    return {name: [arm for arm in outcome.arms if arm.group in (name, None)] for name in names}


def _verdicts(outcome: Outcome, scores: Seeds, better: int, quantity: str) -> Iterator[str]:
    for group, arms in _groups(outcome).items():
        simple = [arm for arm in arms if arm.kind in ("scarce", "free")]
        best = max(simple, key=lambda arm: better * scores[arm].mean())
        others = dict.fromkeys([best, arms[0], *(arm for arm in arms if arm.kind == "all")])
        listed = ", ".join(
            f"{scores[x].mean():.1f} dB for {x.name.removeprefix('+ ')}" for x in others
        )
        if len(simple) == 1:
            yield f"{group} already fill --total, so nothing was generated: {listed}."
        for arm in (arm for arm in arms if arm.kind == "generator"):
            sign = clear_sign(better * (scores[arm] - scores[best]), LEAST_GAIN_DB)
            helps = clear_sign(better * (scores[arm] - scores[arms[0]]), LEAST_GAIN_DB)
            effect = ("is not shown to help", "helps", "harms")[helps]
            yield (
                f"{against_baseline(arm.name.removeprefix('+ '), sign)}. Its data {effect} a model "
                f"with {group}: {quantity} is {scores[arm].mean():.1f} dB, against {listed}."
            )


def _table(title: str, arms: list[Arm], columns: dict[str, Seeds], note: str = "") -> Table:
    def cell(values: np.ndarray) -> str:
        return f"{values.mean():.2f}" + (f" ±{values.std(ddof=1):.2f}" if len(values) > 1 else "")

    def name(arm: Arm) -> str:
        return arm.name if arm.group else f"{arm.name} ({arm.real:,})"

    rows = [[name(arm), *(cell(scores[arm]) for scores in columns.values())] for arm in arms]
    return Table(title, ["", *columns], rows, note)


def _draw_line(ax: Axes, arm: Arm, label: str, x: list[Any], scores: list[np.ndarray]) -> None:
    means = [values.mean() for values in scores]
    spreads = [values.std(ddof=1) if len(values) > 1 else 0 for values in scores]
    # A label that starts with an underscore would be left out of the legend.
    ax.errorbar(
        x, means, spreads, marker=MARKERS[arm.kind], capsize=2, label=f" {short(label, 30)}"
    )


def _draw_by_size(ax: Axes, outcome: Outcome, scores: Seeds) -> None:
    """Generators of one config form a line, unless a group has several of them."""
    lines: dict[str, list[Arm]] = {}
    for arm in outcome.arms:
        alike = [x for x in outcome.arms if (x.group, x.family) == (arm.group, arm.family)]
        label = arm.family if len(_groups(outcome)) > 1 and len(alike) == 1 else arm.name
        lines.setdefault(label, []).append(arm)
    for number, (label, arms) in enumerate(lines.items()):
        apart = 1.03 ** (number - len(lines) / 2) if arms[0].group else 1  # so that bars show
        _draw_line(ax, arms[0], label, [x.real * apart for x in arms], [scores[x] for x in arms])
        if arms[0].kind == "all":
            ax.axhline(scores[arms[0]].mean(), color="0.5", linestyle="--", linewidth=1)
    sizes = sorted({arm.real for arm in outcome.arms})
    ax.set(xscale="log", xlabel="real samples")
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.set_xticks([], minor=True)


def _report(
    title: str,
    verdict: list[str],
    outcome: Outcome,
    settings: dict[str, Any],
    tables: list[Table],
    picture: Picture,
) -> Report:
    tested = row_count(outcome.real_data.test)
    method = (
        f"Scored on {tested:,} real channels at positions that no generator or model trained on. "
        f"Every arm has {settings['seeds']} models of {settings['steps']:,} updates of "
        f"{settings['batch_size']} samples, with the same initial weights and noise, and keeps its "
        f"last weights. Arms marked + fill the real samples up to {settings['total']:,}. A "
        f"difference counts if it passes {LEAST_GAIN_DB} dB and a paired test over the seeds."
    )
    arms = [
        {
            "name": arm.name,
            "kind": arm.kind,
            "group": arm.group,
            "real_samples": arm.real,
            "samples": len(arm.channels),
            "scores": {name: _spread(by_arm[arm]) for name, by_arm in outcome.scores.items()},
        }
        for arm in outcome.arms
    ]
    metrics = {"settings": settings, "test_samples": tested, "arms": arms}
    return Report(
        title, verdict, method, metrics | {"references": outcome.references}, tables, [picture]
    )


def _spread(seeds: list[dict[str, float]]) -> dict[str, Any]:
    values = {key: [scores[key] for scores in seeds] for key in seeds[0]}
    return {key: {"mean": float(np.mean(each)), "seeds": each} for key, each in values.items()}
