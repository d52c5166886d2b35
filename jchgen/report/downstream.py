"""The verdict, tables and figure of a downstream comparison."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jchgen.base.hashing import fingerprint
from jchgen.data.dataset import row_count
from jchgen.downstream.arms import Arm
from jchgen.downstream.trial import Outcome
from jchgen.report.comparison import labelled, labels_of
from jchgen.report.drawing import draw_intervals, log_x, whole_ticks
from jchgen.report.page import Report
from jchgen.report.sheets import Panel, Picture, curve, wrapped
from jchgen.report.tables import Cell, Table
from jchgen.report.verdict import against_baseline, clear_sign

LEAST_GAIN_DB = 0.1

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
        _table(f"nmse-{number}", f"NMSE (dB), from {x}", arms, columns)
        for number, (x, arms) in enumerate(_groups(outcome).items(), 1)
    ]
    panels = [
        Panel(title.lower(), partial(_draw_by_size, outcome, title, scores))
        for title, scores in (("CRNet", crnet), ("PCA", pca))
    ]
    note = "Bars span one standard deviation over the seeds. Both codes are a quarter of a channel."
    if outcome.real_data.site.subcarriers_hz:
        _, taps, bs = outcome.real_data.test["channels"].shape
        note += f" A channel is {taps} delay taps × {bs} BS {settings['domain']} of one UE antenna."
    picture = Picture("compression", "NMSE against the number of real samples", note, panels, 2)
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
        ("Mean of SNRs (dB)", in_db, "snr_db"),
        ("Linear mean SNR (dB)", linear, "linear_snr_db"),
    ):
        note = ", ".join(f"{name} {x[key]:.2f}" for name, x in outcome.references.items()) + "."
        tables += [
            _table(f"{key.replace('_', '-')}-{number}", f"{title}, from {x}", arms, columns, note)
            for number, (x, arms) in enumerate(_groups(outcome).items(), 1)
        ]
    probes, labels = list(map(int, outcome.scores)), _labels(outcome)
    names = list(dict.fromkeys(arm.name for arm in outcome.arms))

    def draw(group: str, arms: list[Arm], ax: Axes) -> None:
        for arm in arms:
            style = curve(names.index(arm.name), labelled(arm.name, labels))
            _draw_line(ax, probes, [column[arm] for column in in_db.values()], style)
        for (name, scores), dashes in zip(outcome.references.items(), ("-", ":"), strict=True):
            ax.axhline(scores["snr_db"], color="k", linestyle=dashes, label=name)
        title = wrapped(f"From {labelled(group, labels)}", 50)
        ax.set(title=title, xlabel="probing pairs", ylabel="mean SNR (dB)")
        ax.xaxis.set_major_locator(whole_ticks())

    panels = [Panel(str(n), partial(draw, *x)) for n, x in enumerate(_groups(outcome).items(), 1)]
    note = "Bars span one standard deviation over the seeds."
    picture = Picture("alignment", "SNR against the number of probing pairs", note, panels, 2, 2.5)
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


def _table(
    name: str, title: str, arms: list[Arm], columns: dict[str, Seeds], note: str = ""
) -> Table:
    def label(arm: Arm) -> str:
        return arm.name if arm.group else f"{arm.name} ({arm.real:,})"

    rows: Any = [(label(arm), [_cell(scores[arm]) for scores in columns.values()]) for arm in arms]
    return Table(name, title, list(columns), rows, note)


def _cell(values: np.ndarray) -> Cell:
    return Cell(float(values.mean()), None, float(values.std(ddof=1)) if len(values) > 1 else None)


def _labels(outcome: Outcome) -> dict[str, str]:
    return labels_of(x.name.removeprefix("+ ") for x in outcome.arms if x.kind == "generator")


def _draw_line(ax: Axes, x: list[Any], scores: list[np.ndarray], style: dict[str, Any]) -> None:
    cells = list(map(_cell, scores))
    ends = [(mean - (spread or 0), mean + (spread or 0)) for mean, _, spread in cells]
    draw_intervals(ax, x, [cell.value for cell in cells], ends, **style)


def _draw_by_size(outcome: Outcome, title: str, scores: Seeds, ax: Axes) -> None:
    """Generators of one config form a line, unless a group has several of them."""
    lines: dict[str, list[Arm]] = {}
    for arm in outcome.arms:
        alike = [x for x in outcome.arms if (x.group, x.family) == (arm.group, arm.family)]
        label = arm.family if len(_groups(outcome)) > 1 and len(alike) == 1 else arm.name
        lines.setdefault(label, []).append(arm)
    for number, (label, arms) in enumerate(lines.items()):
        apart = 1.03 ** (number - len(lines) / 2) if arms[0].group else 1  # so that bars show
        style = curve(number, labelled(label, _labels(outcome)))
        _draw_line(ax, [x.real * apart for x in arms], [scores[x] for x in arms], style)
        if arms[0].kind == "all":
            ax.axhline(scores[arms[0]].mean(), color="0.7", linewidth=0.5)
    log_x(ax, [arm.real for arm in outcome.arms])
    ax.set(title=title, xlabel="real samples", ylabel="NMSE (dB)")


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
    metrics["references"] = outcome.references
    checksum = fingerprint([outcome.real_data.test["channels"]])[:16]
    data = f"{tested:,} test channels (checksum {checksum})"
    return Report(title, verdict, method, data, metrics, tables, [picture])


def _spread(seeds: list[dict[str, float]]) -> dict[str, Any]:
    values = {key: [scores[key] for scores in seeds] for key in seeds[0]}
    return {key: {"mean": float(np.mean(each)), "seeds": each} for key, each in values.items()}
