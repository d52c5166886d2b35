"""The verdict, tables and figures of a forecast evaluation."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jchgen.forecast.evaluation.scoring import Evaluation, Result
from jchgen.report.drawing import draw_latency, plain_text, short
from jchgen.report.page import Picture, Report, Table
from jchgen.report.verdict import against_baseline, clear_sign

PICTURES = ("forecast", "latency")
LEAST_GAIN = 0.02
DRAWS_FOR_COVERAGE = 19  # fewer cannot span 90%
HONEST = (0.85, 0.95)
RECORDED = "This is a receiver's raw CSI, so each frame is scored up to its phase and timing."
HEADINGS = {
    "nmse_db": "NMSE, dB ↓",
    "sgcs": "SGCS ↑",
    "rate": "Rate, bit/s/Hz ↑",
    "coverage90": "90% coverage",
    "crps": "CRPS ↓",
    "rate_crps": "Rate CRPS ↓",
}


def make_report(evaluation: Evaluation, settings: dict[str, Any]) -> Report:
    results = evaluation.runs + evaluation.baselines
    metrics = {
        "settings": settings,
        "test_samples": evaluation.sequences,
        "history": len(evaluation.example_history),
        "horizon": len(results[0].example_truth),
        "recorded": evaluation.recorded,
        "runs": _by_name(evaluation.runs),
        "baselines": _by_name(evaluation.baselines),
    }
    summary = (
        f"{evaluation.sequences:,} sequences with noise added to their histories, against "
        f"{settings['draws']} draw(s) of each future. The baselines need no training. The rate is "
        "that of a precoder made from the forecast; for hold, that is stale CSI."
    )
    snrs = sorted(results[0].scores, reverse=True)
    tables = [
        Table.of(f"Input at {snr:g} dB SNR", HEADINGS, {r.name: r.scores[snr] for r in results})
        for snr in snrs
    ]
    with plain_text():
        errors = Figure(figsize=(11, 7.5), layout="constrained")
        (fan, by_frame), (reliability, by_snr) = errors.subplots(2, 2)
        _draw_fan(fan, evaluation, snrs[0])
        _draw_errors(by_frame, by_snr, results, snrs)
        _draw_reliability(reliability, results, snrs[0])
        speed = Figure(figsize=(8, 4), layout="constrained")
        points = [(each.latency_ms, each.scores[snrs[0]]["nmse_db"]) for each in results]
        draw_latency(ax := speed.subplots(), points, f"NMSE at {snrs[0]:g} dB")
        speed.legend(
            ax.lines, [short(each.name, 36) for each in results], loc="outside right upper"
        )
    pictures = [
        Picture("forecast", "Fan, error and reliability", "Calibrated is on the diagonal.", errors),
        Picture("latency", "Error against latency", "For all draws of one user, to NumPy.", speed),
    ]
    verdict = [_verdict(run, evaluation.baselines, snrs) for run in evaluation.runs]
    verdict += [RECORDED] * evaluation.recorded
    return Report("CSI forecasts", verdict, summary, metrics, tables, pictures)


def _verdict(run: Result, baselines: list[Result], snrs: list[float]) -> str:
    signs, figures = [], []
    for snr in snrs:
        best = min(baselines, key=lambda each: each.scores[snr]["nmse_db"])
        least = LEAST_GAIN * best.errors[snr].mean()
        signs.append(clear_sign(best.errors[snr] - run.errors[snr], least))
        ours, theirs = (each.scores[snr]["nmse_db"] for each in (run, best))
        figures.append(f"{ours:.1f} dB against {theirs:.1f} for {best.name} at {snr:g} dB SNR")
    unbeaten = [f"{snr:g}" for snr, sign in zip(snrs, signs, strict=True) if sign == min(signs)]
    where = f" at {' and '.join(unbeaten)} dB SNR" if len(set(signs)) > 1 else ""
    verdict = f"{against_baseline(run.name, min(signs))}{where}: NMSE {'; '.join(figures)}."
    ours, stale = (each.scores[snrs[0]] for each in (run, baselines[0]))
    verdict += (
        f" At {snrs[0]:g} dB its precoder gives {ours['rate']:.2f} bit/s/Hz, against "
        f"{stale['rate']:.2f} from stale CSI and {ours['perfect_rate']:.2f} from perfect CSI."
    )
    if len(run.example) < DRAWS_FOR_COVERAGE:
        return verdict
    covered = [run.scores[snr]["coverage90"] for snr in snrs]
    low, high = min(covered), max(covered)
    honesty = "too narrow" if low < HONEST[0] else "too wide" if high > HONEST[1] else "about right"
    span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (low, high)))
    return f"{verdict} Its 90% intervals are {honesty}: they cover {span}."


def _by_name(results: list[Result]) -> dict[str, Any]:
    return {
        each.name: {f"{snr:g} dB": scores for snr, scores in each.scores.items()}
        | {"latency_ms": each.latency_ms}
        for each in results
    }


def _draw_fan(ax: Axes, evaluation: Evaluation, snr: float) -> None:
    run = evaluation.runs[0]
    history, future = (
        np.where(x, x.real, np.nan) for x in (evaluation.example_history, run.example_truth)
    )
    ahead = np.arange(len(future)) + 1
    fan = ax.plot(ahead, run.example[:50].real.T, ".-", ms=2, color="C0", alpha=0.25, linewidth=1)
    truth = ax.plot(ahead, future, ".-", color="k")
    measured = ax.plot(np.arange(-len(history), 0) + 1, history, ".-", color="C3", linewidth=0.5)
    labels = ["true", "measured", f"draws of {short(run.name)}"]
    ax.legend([truth[0], measured[0], fan[0]], labels)
    ax.set(title=f"One coefficient at {snr:g} dB", xlabel="frames ahead", ylabel="real part")


def _draw_errors(by_frame: Axes, by_snr: Axes, results: list[Result], snrs: list[float]) -> None:
    for result in results:
        errors = np.array(result.scores[snrs[0]]["per_frame"]["nmse_db"], float)
        by_frame.plot(np.arange(len(errors)) + 1, errors, ".-")
        by_snr.plot(snrs, [result.scores[snr]["nmse_db"] for snr in snrs], ".-")
    by_frame.legend(by_frame.lines, [short(result.name) for result in results])
    by_frame.set(title=f"Error at {snrs[0]:g} dB", xlabel="frames ahead", ylabel="NMSE (dB)")
    by_snr.set(title="Error over the horizon", xlabel="input SNR (dB)", ylabel="NMSE (dB)")


def _draw_reliability(ax: Axes, results: list[Result], snr: float) -> None:
    ax.plot([0, 1], [0, 1], "--", color="0.6")
    for number, result in enumerate(results):
        if curve := result.scores[snr].get("reliability"):
            ax.plot(curve["nominal"], curve["covered"], ".-", color=f"C{number}")
    ax.set(title=f"Reliability at {snr:g} dB", xlabel="nominal coverage", ylabel="true coverage")
