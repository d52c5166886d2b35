"""The figures of a forecast evaluation."""

import numpy as np
from matplotlib.axes import Axes

from jchgen.forecast.evaluation.scoring import Evaluation
from jchgen.forecast.evaluation.trial import case
from jchgen.report import comparison
from jchgen.report.drawing import draw_intervals, whole_ticks
from jchgen.report.sheets import COLOURS, TRUTH, Panel, Picture, curve, wrapped

MOST_DRAWS = 30


def pictures(evaluation: Evaluation) -> list[Picture]:
    baselines, snrs, top = evaluation.baselines, evaluation.snrs_db, case(evaluation.snrs_db[-1])
    shown = evaluation.runs[: comparison.MOST_CURVES - len(baselines)] + baselines
    curves = [(each, curve(number, each.label)) for number, each in enumerate(shown)]

    def fan(ax: Axes) -> None:
        run = shown[0]
        history, future = (
            np.where(x, x.real, np.nan) for x in (evaluation.example_history, run.example_truth)
        )
        ahead, draws = np.arange(len(future)) + 1, run.example[:MOST_DRAWS].real.T
        lines = ax.plot(ahead, draws, ".-", color=COLOURS[0], alpha=0.3, linewidth=0.5, ms=1)
        lines[0].set_label(" a draw")
        ax.plot(ahead, future, ".-", ms=3, **TRUTH)
        past = np.arange(-len(history), 0) + 1
        ax.plot(past, history, ".:", color="k", ms=3, linewidth=0.5, label=" measured")
        title = wrapped(f"One coefficient at {top} SNR, by {run.label}", 50)
        ax.set(title=title, xlabel="time ahead (frames)", ylabel="real part (data's unit)")
        ax.xaxis.set_major_locator(whole_ticks())

    def by_frame(ax: Axes) -> None:
        for each, style in curves:
            errors = np.array(each.scores[top]["per_frame"]["nmse_db"], float)
            ax.plot(np.arange(len(errors)) + 1, errors, markevery=len(errors) // 12 + 1, **style)
        ax.set(title=f"Error at {top} SNR", xlabel="time ahead (frames)", ylabel="NMSE (dB)")
        ax.xaxis.set_major_locator(whole_ticks())

    def reliability(ax: Axes) -> None:
        ax.plot([0, 1], [0, 1], color="0.8", linewidth=2)
        for each, style in curves:
            if found := each.scores[top].get("reliability"):
                ax.plot(found["nominal"], found["covered"], **style)
        ax.set(title=f"Intervals at {top} SNR", xlabel="nominal coverage", ylabel="true coverage")

    def by_snr(ax: Axes) -> None:
        for each, style in curves:
            scores = [each.scores[case(snr)] for snr in snrs]
            ends = [x.intervals.get("nmse_db") for x in scores]
            draw_intervals(ax, snrs, [x["nmse_db"] for x in scores], ends, **style)
        ax.set(title="Error over the horizon", xlabel="input SNR (dB)", ylabel="NMSE (dB)")
        ax.xaxis.set_major_locator(whole_ticks())

    panels = [Panel("fan", fan), Panel("frames", by_frame), Panel("reliability", reliability)]
    panels += [Panel("snr", by_snr)] * (len(snrs) > 1)
    note = "Honest intervals lie on the grey diagonal."
    latency = comparison.latency_panels(shown, top, "nmse_db")
    return [
        Picture("forecast", "Draws, errors and intervals", note, panels, 3 - len(panels) // 4),
        Picture(
            "latency", "Error against latency", f"At {top} SNR, for one user's draws.", latency
        ),
    ]
