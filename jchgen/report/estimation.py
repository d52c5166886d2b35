"""The verdict, tables and figure of a comparison of channel estimators."""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jchgen.downstream.estimation import Case, Result
from jchgen.report.drawing import plain_text, short
from jchgen.report.page import Picture, Report, Table
from jchgen.report.verdict import clear_sign

PICTURE = "estimation"
MARKERS = "os^vDx+*"


def make_report(results: list[Result], settings: dict[str, Any]) -> Report:
    shares, snrs = settings["observed"], settings["snr_db"]
    users = len(next(iter(results[0].errors.values())))
    nmse = {
        x.name: {share: {f"{snr:g} dB": _db(x, (snr, share)) for snr in snrs} for share in shares}
        for x in results
    }
    headings = {name: name for name in nmse[results[0].name][shares[0]]}
    tables = [
        Table.of(
            f"NMSE in dB ↓ by SNR, {_pilots(share)}",
            headings,
            {k: x[share] for k, x in nmse.items()},
        )
        for share in shares
    ]
    with plain_text():
        figure = Figure(figsize=(1.5 + 4 * len(shares), 4), layout="constrained")
        for ax, share in zip(
            figure.subplots(1, len(shares), squeeze=False)[0], shares, strict=True
        ):
            for result, marker in zip(results, itertools.cycle(MARKERS)):
                style = marker + ("-" if result.is_run else "--")
                ax.plot(snrs, nmse[result.name][share].values(), style, label=short(result.name))
            ax.set(xlabel="SNR (dB)", ylabel="NMSE (dB)", title=f"Pilots on {share:.0%} of each")
        figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    method = (
        f"{users:,} users that no run trained on. Each has pilots on random Fourier beams of the "
        "BS, at random subcarriers and all UE antennas. The baselines are told the noise's power, "
        "and the runs are not. The NMSE is the mean over users, each at unit power."
    )
    metrics = {
        "settings": settings,
        "test_samples": users,
        "runs": {x.name: {"nmse_db": nmse[x.name]} for x in results if x.is_run},
        "baselines": {x.name: {"nmse_db": nmse[x.name]} for x in results if not x.is_run},
    }
    picture = Picture(PICTURE, "Error by SNR", "Of the beams and of the subcarriers.", figure)
    verdict = [_verdict(x, results) for x in results if x.is_run]
    return Report("Channel estimation", verdict, method, metrics, tables, [picture])


def _db(result: Result, case: Case) -> float:
    return float(10 * np.log10(result.errors[case].mean()))


def _pilots(share: float) -> str:
    return f"with pilots on {share:.0%} of the beams and subcarriers"


def _verdict(run: Result, results: list[Result]) -> str:
    rivals = [x for x in results if x.group == run.group and not x.is_run]
    leads, losses = [], []
    for case, errors in run.errors.items():
        best = min(rivals, key=lambda x: x.errors[case].mean())
        leads.append(_db(best, case) - _db(run, case))
        if clear_sign(best.errors[case] - errors, 0) < 0:
            losses.append(f"At {case[0]:g} dB {_pilots(case[1])}, {best.name} does better.")
    opening = f"{run.name} leads the best baseline by {min(leads):.1f} to {max(leads):.1f} dB."
    return " ".join([opening, *losses])
