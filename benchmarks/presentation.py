"""The tables and the plot of a results file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.results import rows_of

BEGIN, END = "<!-- Written by python -m benchmarks. -->", "<!-- End of its tables. -->"
HORIZON = 10
MODELS = ("site_", "forecast_", "cfmm", "cddim")
TITLES = {
    "hardware": "Limits of the hardware",
    "site": "Sampling, in channels",
    "twin": "The wideband twin at 4×32×64, in channels",
    "growth": "Ten times the job, in channels or users",
    "forecast": "Prediction, in horizons of 10 frames or in single frames",
    "training": "Training, in samples",
    "commands": "Whole commands, in rows",
    "tracing": "Ray tracing, in users",
    "scores": "Trained for a time, and scored",
    "counts": "Compiled for an H100: counts, not times",
}


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _time(ms: float) -> str:
    return f"{_number(ms / 1e3)} s" if ms >= 1e3 else f"{_number(ms)} ms"


COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "work": ("Work", str),
    "by": ("Run by", str),
    "batch": ("Size", "{:,.0f}".format),
    "median_ms": ("Median", _time),
    "p99_ms": ("p99", _time),
    "per_second": ("Per second", _number),
    "compile_s": ("Compile", "{:.1f} s".format),
    "memory_mb": ("Memory, MB", _number),
    "mflop_each": ("MFLOP each", _number),
    "of_limit": ("Of the limit", "{:.0%}".format),
    "input_wait": ("Input wait", "{:.2%}".format),
    "steps": ("Steps", "{:,}".format),
    "minutes": ("Minutes", "{:.1f}".format),
    "energy": ("Energy", "{:.3f}".format),
    "cosine": ("Cosine", "{:.3f}".format),
    "rank_w1": ("Rank W1", "{:.3f}".format),
    "nmse_db": ("NMSE at 20 dB", "{:.2f}".format),
    "coverage90_linear": ("Coverage, usual quantiles", "{:.2f}".format),
    "kernels": ("Kernels", "{:,}".format),
    "written_mb": ("Written, MB", _number),
    "launches": ("Launches", "{:,}".format),
}


def tables(content: dict[str, Any]) -> str:
    facts = content.get("machine", {}).items()
    machine = ", ".join(f"{name.replace('_', ' ')} {x}" for name, x in facts)
    lines = [BEGIN, "", f"Machine: {machine}."]
    if content.get("rehearsal"):
        lines += ["", "A rehearsal with miniatures. Its figures mean nothing."]
    for suite, title in TITLES.items():
        if not (rows := sorted(rows_of(content, suite), key=_model)):
            continue
        keys = [key for key in COLUMNS if any(key in row for row in rows)]
        cells = [[COLUMNS[key][0] for key in keys], ["---"] * len(keys)]
        cells += [[COLUMNS[key][1](row[key]) if key in row else "" for key in keys] for row in rows]
        lines += ["", f"### {title}", "", *(f"| {' | '.join(row)} |" for row in cells)]
    return "\n".join([*lines, "", END])


def _model(row: dict[str, Any]) -> str:
    return row["work"].partition(",")[0] if row["work"].startswith(MODELS) else "~"


def put_in_page(page: Path, content: dict[str, Any]) -> None:
    old = re.compile(f"{re.escape(BEGIN)}.*{re.escape(END)}", re.DOTALL)
    page.write_text(old.sub(lambda _: tables(content), page.read_text("utf-8")), "utf-8")


def plot(content: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    for axes, suite in zip(figure.subplots(1, 2), ("site", "forecast"), strict=True):
        best: dict[tuple[str, str], float] = {}
        for row in rows_of(content, suite) + rows_of(content, "twin") * (suite == "site"):
            shown = row["work"].endswith(("NumPy", "a frame")) or row["by"] != "jchgen"
            if shown and not re.search("history|width|estimates", row["work"]):
                name = row["work"].removesuffix(", to NumPy").removesuffix(", on the device")
                rate = row["per_second"] * (HORIZON if name.startswith("forecast_fast") else 1)
                rate /= row["batch"] if name.endswith("a frame") else 1  # all draws are one frame
                key = name.replace("a frame", f"{row['batch']} draw(s)"), row["by"]
                best[key] = max(best.get(key, 0), rate)
        names = sorted(best, key=best.get)
        bars = axes.barh(
            [work if by == "jchgen" else f"{work} ({by})" for work, by in names],
            [best[name] for name in names],
            color=["tab:blue" if by == "jchgen" else "tab:gray" for _, by in names],
            log=bool(names) and suite == "site",
        )
        axes.bar_label(bars, fmt=_number, padding=2)
        axes.margins(x=0.4)
        axes.set_xlabel("channels per second" if suite == "site" else "frames per second")
    figure.suptitle("On {device}, with {cpu_cores} CPU cores".format(**content["machine"]))
    return figure
