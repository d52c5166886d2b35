"""The verdict, tables and figure of a comparison of channel estimators."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jchgen.base.bootstrap import Averages, Scores
from jchgen.downstream.estimation import Case, Result
from jchgen.report.comparison import INTERVALS, labelled, labels_of
from jchgen.report.drawing import draw_intervals
from jchgen.report.page import Report
from jchgen.report.sheets import Panel, Picture, curve
from jchgen.report.tables import Table
from jchgen.report.verdict import FEWEST_JUDGED, clear_sign

PICTURE = "estimation"


def make_report(results: list[Result], settings: dict[str, Any], data: str) -> Report:
    shares, snrs = settings["observed"], settings["snr_db"]
    users = len(next(iter(results[0].errors.values())))

    def scores(result: Result, share: float) -> Scores:
        def summarise(over: Averages) -> dict[str, Any]:
            errors = {f"{snr:g} dB": result.errors[snr, share] for snr in snrs}
            return {name: 10 * np.log10(over.mean(x)) for name, x in errors.items()}

        return Scores.of(summarise, np.arange(users))

    nmse = {x.name: {share: scores(x, share) for share in shares} for x in results}
    headings = {name: f"At {name} SNR" for name in nmse[results[0].name][shares[0]]}
    names = {share: f"pilots-{100 * share:g}".replace(".", "_") for share in shares}
    tables = [
        Table.of(
            names[share],
            f"NMSE (dB) ↓, {_pilots(share)}",
            headings,
            [(name, x[share]) for name, x in nmse.items()],
        )
        for share in shares
    ]
    labels = labels_of([x.name for x in results if x.is_run])

    def draw(share: float, ax: Axes) -> None:
        for number, (name, x) in enumerate(nmse.items()):
            values, ends = list(x[share].values()), list(map(x[share].intervals.get, headings))
            draw_intervals(ax, snrs, values, ends, **curve(number, labelled(name, labels)))
        ax.set(xlabel="SNR (dB)", ylabel="NMSE (dB)", title=f"Pilots on {share:.0%} of each")

    method = (
        f"{users:,} users that no run trained on. Each has pilots on random Fourier beams of the "
        "BS, at random subcarriers and all UE antennas. The baselines are told the noise's power, "
        "and the runs are not. The NMSE is the mean over users, each at unit power. "
    ) + INTERVALS

    def with_intervals(result: Result) -> dict[str, Any]:
        by_share = nmse[result.name]
        return {"nmse_db": by_share, "intervals": {k: x.intervals for k, x in by_share.items()}}

    metrics = {
        "settings": settings,
        "test_samples": users,
        "runs": {x.name: with_intervals(x) for x in results if x.is_run},
        "baselines": {x.name: with_intervals(x) for x in results if not x.is_run},
    }
    panels = [Panel(names[share], partial(draw, share)) for share in shares]
    picture = Picture(PICTURE, "Error by SNR", "Of the beams and of the subcarriers.", panels, 3)
    verdict = [_verdict(x, results) for x in results if x.is_run]
    return Report("Channel estimation", verdict, method, data, metrics, tables, [picture])


def _db(result: Result, case: Case) -> float:
    return float(10 * np.log10(result.errors[case].mean()))


def _pilots(share: float) -> str:
    return f"with pilots on {share:.0%} of the beams and subcarriers"


def _verdict(run: Result, results: list[Result]) -> str:
    if (users := len(next(iter(run.errors.values())))) < FEWEST_JUDGED:
        return f"{run.name} is not judged: that takes {FEWEST_JUDGED} users, and there are {users}."
    rivals = [x for x in results if x.group == run.group and not x.is_run]
    leads, losses = [], []
    for case, errors in run.errors.items():
        best = min(rivals, key=lambda x: x.errors[case].mean())
        leads.append(_db(best, case) - _db(run, case))
        if clear_sign(best.errors[case] - errors, 0) < 0:
            losses.append(f"At {case[0]:g} dB {_pilots(case[1])}, {best.name} does better.")
    opening = f"{run.name} leads the best baseline by {min(leads):.1f} to {max(leads):.1f} dB."
    return " ".join([opening, *losses])
