"""The parts that the reports of both tasks share: pairs, repeats, rows and latency."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import stdtrit

from jchgen.base.bootstrap import CONFIDENCE, Scores
from jchgen.data.dataset import Columns, row_count
from jchgen.report.drawing import draw_intervals, log_x
from jchgen.report.measures import MEASURES, headings
from jchgen.report.sheets import Panel, Picture, curve
from jchgen.report.tables import Cell, Table
from jchgen.training.scoring import Scored, names_of

INTERVALS = "Brackets and bars are 95% bootstrap intervals."
# With more, each is paired only with the first.
MOST_ALL_PAIRS = 6
MOST_CURVES = 12

Pair = tuple[Scored, Scored, Scores]


def apart[S: Scored](baselines: Sequence[S], runs: Sequence[S]) -> list[S]:
    """With labels that no run has."""
    taken = {each.label for each in runs} | {each.names.method for each in runs}

    def marked(each: S) -> S:
        return replace(
            each, names=type(each.names)(each.name, *(f"{x} (baseline)" for x in each.names[1:]))
        )

    return [marked(each) if taken & set(each.names[1:]) else each for each in baselines]


def labels_of(folders: Iterable[str]) -> dict[str, str]:
    return {x.key: x.label for x in names_of([Path(name) for name in dict.fromkeys(folders)], ())}


def labelled(text: str, labels: dict[str, str]) -> str:
    """With labels in place of the folders that it names."""
    longest_first = sorted(labels, key=len, reverse=True)
    folders = "|".join(map(re.escape, longest_first)) or "$^"
    return re.sub(folders, lambda found: labels.get(found[0], ""), text)


def rivals_of[S: Scored](run: S, baselines: Sequence[S]) -> list[S]:
    return [each for each in baselines if each.group == run.group]


def case_table(
    name: str, title: str, results: Sequence[Scored], case: str, keys: list[str], note: str = ""
) -> Table:
    scores = [(x.label, x.scores[case].joined({"latency_ms": x.latency_ms})) for x in results]
    return Table.of(name, title, headings(keys), scores, note)


def file_names(cases: Iterable[str]) -> dict[str, str]:
    """Plain and distinct, though a group's name is the user's text."""
    names: dict[str, str] = {}
    for case in cases:
        words = re.findall("[a-z0-9]+", re.sub(r"-(?=\d)", "minus ", case.lower()))
        plain = "-".join(["by"] * ("=" in case or " to " in case) + words)[:60]
        numbered = (f"{plain}-{number}" for number in itertools.count(2))
        names[case] = next(x for x in itertools.chain([plain], numbered) if x not in names.values())
    return names


def pairs(
    runs: Sequence[Scored], baselines: Sequence[Scored], case: str, keys: list[str]
) -> list[Pair]:
    """Each run less each of its baselines, and less the other runs."""
    both = [(run, rival) for run in runs for rival in rivals_of(run, baselines)]
    among = list(itertools.combinations(runs, 2))
    both += among if len(runs) <= MOST_ALL_PAIRS else among[: len(runs) - 1]
    judged = {key: key for key in keys}
    return [(a, b, a.scores[case].only(judged).minus(b.scores[case])) for a, b in both]


def pair_tables(found: list[Pair], keys: list[str], where: str = "") -> list[Table]:
    rows = [(f"{a.label} − {b.label}", difference) for a, b, difference in found]
    note = (
        "Both are scored on the same rows. A difference is clear if its interval does not hold 0."
    )
    return [Table.of("pairs", f"Paired differences{where}", headings(keys), rows, note)] * bool(
        rows
    )


def as_metrics(
    runs: Sequence[Scored], baselines: Sequence[Scored], found: list[Pair]
) -> dict[str, Any]:
    def of(each: Scored) -> dict[str, Any]:
        cases = {case: {**x, "intervals": x.intervals} for case, x in each.scores.items()}
        size = {} if each.train_size is None else {"train_size": each.train_size}
        return {"label": each.label, **size, "latency_ms": each.latency_ms, **cases}

    return {
        "runs": {each.name: of(each) for each in runs},
        "baselines": {each.name: of(each) for each in baselines},
        "pairs": [
            {"first": a.name, "second": b.name, **x, "intervals": x.intervals} for a, b, x in found
        ],
    }


def row_columns(results: Sequence[Scored], shared: Columns) -> Columns:
    """`shared` describe the test rows. A score that a method lacks is None."""
    count, keys = row_count(shared), dict.fromkeys(key for each in results for key in each.rows)
    columns = {"method": np.repeat([each.label for each in results], count)}
    for key, values in shared.items():
        columns[key if key not in columns else f"key {key}"] = np.tile(values, len(results))
    for key in keys:
        each = [x.rows.get(key, np.full(count, None)) for x in results]
        columns[key if key not in columns else f"score {key}"] = np.concatenate(each)
    return columns


def by_size(results: Sequence[Scored], case: str, key: str) -> tuple[list[Table], list[Picture]]:
    """Nothing, unless some method has repeats or several training sizes."""
    methods: dict[str, dict[int, list[Scores]]] = {}
    for each in sorted(results, key=lambda each: each.train_size or 0):
        if each.train_size and key in each.scores[case]:
            sizes = methods.setdefault(each.names.method, {})
            sizes.setdefault(each.train_size, []).append(each.scores[case].only({key: key}))
    if all(sum(map(len, sizes.values())) == 1 for sizes in methods.values()):
        return [], []
    cells = {
        name: {n: _over_repeats(x, key) for n, x in xs.items()} for name, xs in methods.items()
    }
    every = sorted({size for sizes in methods.values() for size in sizes})
    counts = sorted({len(x) for sizes in methods.values() for x in sizes.values()})
    note = (
        f"Means over {' or '.join(map(str, counts))} repeat(s). An interval allows for the test "
        "users and, from two repeats on, for the choice of training users."
    )
    title = f"{MEASURES[key].heading} by the number of training users"
    rows: Any = [(name, [x.get(size) for size in every]) for name, x in cells.items()]
    table = Table("sizes", title, [f"{size:,} users" for size in every], rows, note)

    def draw(ax: Axes) -> None:
        for number, (name, x) in enumerate(list(cells.items())[:MOST_CURVES]):
            values, ends, _ = zip(*x.values(), strict=True)
            draw_intervals(ax, list(x), values, ends, **curve(number, name))
        log_x(ax, every)
        ax.set(xlabel="training users", ylabel=MEASURES[key].axis)

    return [table], [Picture("sizes", title, note, [Panel(key, draw)])] * (len(every) > 1)


def _over_repeats(repeats: list[Scores], key: str) -> Cell:
    mean, count = Scores.sum([(1 / len(repeats), each) for each in repeats]), len(repeats)
    if count == 1 or key not in mean.intervals:
        return Cell(mean[key], mean.intervals.get(key))
    scatter = np.std([each[key] for each in repeats], ddof=1) / count**0.5
    margin = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * scatter
    below, above = np.hypot(np.subtract(mean.intervals[key], mean[key]), margin)
    return Cell(mean[key], (mean[key] - below, mean[key] + above))


def latency_panels(results: Sequence[Scored], case: str, key: str) -> list[Panel]:
    """With the styles that lines take in that order."""
    timed = [(n, x, x.latency_ms) for n, x in enumerate(results) if x.latency_ms]

    def draw(ax: Axes) -> None:
        for number, each, ms in timed:
            scores, style = each.scores[case], curve(number, each.label)
            draw_intervals(ax, [ms], [scores[key]], [scores.intervals.get(key)], **style)
        log_x(ax, [ms for *_, ms in timed])
        ax.set(xlabel=MEASURES["latency_ms"].axis, ylabel=MEASURES[key].axis)

    return [Panel("latency", draw)] * bool(timed)
