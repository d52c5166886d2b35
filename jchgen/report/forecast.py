"""The verdict and the tables of a forecast evaluation."""

from dataclasses import replace
from typing import Any

import numpy as np

from jchgen.base.hashing import fingerprint
from jchgen.forecast.evaluation.scoring import Evaluation
from jchgen.forecast.evaluation.trial import Result, case
from jchgen.report import comparison, forecast_figures, verdict
from jchgen.report.page import Report

PICTURES = ("forecast", "latency")
DRAWS_FOR_COVERAGE = 19  # fewer cannot span 90%
HONEST = (0.85, 0.95)
RECORDED = "This is a receiver's raw CSI, so each frame is scored up to its phase and timing."
SHOWN = ["nmse_db", "sgcs", "rate", "coverage90", "crps", "rate_crps"]


def make_report(evaluation: Evaluation, settings: dict[str, Any]) -> Report:
    runs, test, top = evaluation.runs, evaluation.test, case(evaluation.snrs_db[-1])
    evaluation = replace(evaluation, baselines=comparison.apart(evaluation.baselines, runs))
    results, count = runs + evaluation.baselines, len(test.csi)
    # With one antenna there is nothing to precode.
    trivial = ["sgcs", "rate"] * (test.csi.shape[2] == 1)
    shown = [key for key in SHOWN if key not in trivial]
    judged = [key for key in shown if key != "coverage90"]
    pairs = comparison.pairs(runs, evaluation.baselines, top, judged)
    metrics = {
        "settings": settings,
        "test_samples": count,
        "history": test.history,
        "horizon": test.csi.shape[1] - test.history,
        "recorded": evaluation.recorded,
        "trivial": trivial,
        **comparison.as_metrics(runs, evaluation.baselines, pairs),
    }
    method = (
        f"{count:,} sequences with noise added to their histories, against {settings['draws']} "
        f"draw(s) of each run, and all those of a generated file. {comparison.INTERVALS} The "
        "baselines need no training. The rate is that of a precoder made from the forecast; for "
        "hold, that is stale CSI."
    )
    cases = [
        name
        for snr in map(case, reversed(evaluation.snrs_db))
        for name in runs[0].scores
        if name.partition(",")[0] == snr
    ]
    tables = [
        comparison.case_table(file, f"Input at an SNR of {name}", results, name, shown)
        for name, file in comparison.file_names(cases).items()
    ]
    tables += comparison.pair_tables(pairs, judged, f" at an SNR of {top}")
    each = {"row": np.arange(count) if test.rows is None else test.rows} | evaluation.keys
    rows = {name: np.tile(x, len(evaluation.snrs_db)) for name, x in each.items()}
    rows["input_snr_db"] = np.repeat(evaluation.snrs_db, count)
    sentences = [_verdict(run, evaluation, cases, judged) for run in runs]
    source = test.source.name if test.source else "the simulated link of the first run's config"
    return Report(
        "CSI forecasts",
        sentences + [RECORDED] * evaluation.recorded,
        method,
        f"{source} (checksum {fingerprint([test.csi])[:16]})",
        metrics,
        tables,
        forecast_figures.pictures(evaluation),
        comparison.row_columns(results, rows),
    )


def _verdict(run: Result, evaluation: Evaluation, cases: list[str], judged: list[str]) -> str:
    baselines, snrs = evaluation.baselines, [case(x) for x in reversed(evaluation.snrs_db)]
    if run.scores[snrs[0]].units < verdict.FEWEST_JUDGED:
        return verdict.too_few(run.name, run.scores[snrs[0]], "nmse_db", "sequences")
    signs, figures = [], []
    for snr in snrs:
        best = verdict.best_of(baselines, snr, "nmse_db")
        signs.append(verdict.lead(run.scores[snr], best.scores[snr], "nmse_db"))
        ours = verdict.figure(run.scores[snr], "nmse_db", interval=True)
        theirs = verdict.figure(best.scores[snr], "nmse_db")
        figures.append(f"{ours} against {theirs} for {best.name} at {snr} SNR")
    unbeaten = [snr for snr, sign in zip(snrs, signs, strict=True) if sign == min(signs)]
    where = f" at {' and '.join(unbeaten)} SNR" if len(set(signs)) > 1 else ""
    keys = [key for key in judged if key != "nmse_db" or min(signs) >= 0]
    lost = verdict.losses(run, baselines, {x: f"At {x}, it" for x in cases}, keys)
    opening = verdict.opening(run.name, "nmse_db", min(signs), bool(lost))
    sentences = [f"{opening}{where}: NMSE {'; '.join(figures)}.", *lost]
    if "rate" in judged:
        own, stale = (each.scores[snrs[0]] for each in (run, baselines[0]))
        sentences.append(
            f"At {snrs[0]} its precoder gives {own['rate']:.2f} bit/s/Hz, against "
            f"{stale['rate']:.2f} from stale CSI and {own['perfect_rate']:.2f} from perfect CSI."
        )
    if len(run.example) >= DRAWS_FOR_COVERAGE:
        covered = [run.scores[snr]["coverage90"] for snr in snrs]
        low, high = min(covered), max(covered)
        width = (
            "too narrow" if low < HONEST[0] else "too wide" if high > HONEST[1] else "about right"
        )
        span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (low, high)))
        sentences.append(f"Its 90% intervals are {width}: they cover {span}.")
    return " ".join(sentences)
