"""A table of scores, for a terminal, a page, a spreadsheet and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jchgen.base.bootstrap import Interval

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "−": "$-$", "×": r"$\times$", "μ": r"$\mu$"}
)


class Cell(NamedTuple):
    value: float
    interval: Interval | None = None
    deviation: float | None = None
    """Over seeds."""

    def parts(self) -> tuple[str, str]:
        """The value, to three figures; and its doubt, to as many places."""
        size = max(map(abs, (self.value, *(self.interval or ()))))
        places = max(2 - math.floor(math.log10(size)), 0) if 0 < size < math.inf else 2
        places = 2 if self.deviation is not None else places
        # A CRPS is at the data's scale, which may be tiny.
        form = "z.2e" if places > 6 else f"z.{places}f"
        if self.deviation is not None:
            return f"{self.value:{form}}", f"±{self.deviation:{form}}"
        doubt = "[{}, {}]".format(*(f"{x:{form}}" for x in self.interval)) if self.interval else ""
        return f"{self.value:{form}}", doubt


Row = tuple[str, list[Cell | None]]


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    title: str
    headings: list[str]
    rows: list[Row]
    note: str = ""

    @classmethod
    def of(
        cls,
        name: str,
        title: str,
        headings: Mapping[str, str],
        scores: Iterable[tuple[str, Mapping[str, Any]]],
        note: str = "",
    ) -> "Table":
        """A row for each label in `scores`, and a column for each heading that some row has."""
        scores = list(scores)
        keys = [key for key in headings if any(row.get(key) is not None for _, row in scores)]

        def cell(row: Mapping[str, Any], key: str) -> Cell | None:
            interval = getattr(row, "intervals", {}).get(key)
            return None if row.get(key) is None else Cell(row[key], interval)

        rows = [(label, [cell(row, key) for key in keys]) for label, row in scores]
        return cls(name, title, [headings[key] for key in keys], rows, note)

    def csv(self) -> str:
        """Numbers in full, with the ends of each interval in columns of their own."""
        columns: list[list[Any]] = [["Method", *(label for label, _ in self.rows)]]
        for number, heading in enumerate(x.rstrip(" ↑↓") for x in self.headings):
            cells = [row[number] for _, row in self.rows]
            columns.append([heading, *(x and x.value for x in cells)])
            for end, side in enumerate(("low", "high")):
                if any(x and x.interval for x in cells):
                    ends = (x and x.interval and x.interval[end] for x in cells)
                    columns.append([f"{heading}, {side}", *ends])
            if any(x and x.deviation is not None for x in cells):
                columns.append([f"{heading}, deviation", *(x and x.deviation for x in cells)])
        return as_csv(zip(*columns, strict=True))

    def latex(self, *scores: str, intervals: bool = True) -> str:
        """A `tabular` with booktabs' rules. `scores` keep the columns that begin with them."""
        wanted = tuple(name.lower() for name in scores) or ("",)
        kept = [n for n, x in enumerate(self.headings) if x.lower().startswith(wanted)]

        def line(cells: Iterable[str]) -> str:
            return " & ".join(cells) + r" \\"

        def number(cell: Cell | None) -> str:
            parts = cell.parts() if cell else ("", "")
            value, doubt = (re.sub(r"e-0?(\d+)", r"\\times10^{-\1}", x) for x in parts)
            small = rf" {{\scriptsize ${doubt.replace('±', '\\pm')}$}}" * bool(doubt and intervals)
            return f"${value}${small}" if value else ""

        lines = [
            rf"\begin{{tabular}}{{l{'r' * len(kept)}}}",
            r"\toprule",
            line(["Method", *(self.headings[n].translate(LATEX) for n in kept)]),
            r"\midrule",
            *(line([x.translate(LATEX), *(number(row[n]) for n in kept)]) for x, row in self.rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join([f"% {' '.join(self.title.split())}", *lines, ""])


def as_csv(rows: Iterable[Iterable[Any]]) -> str:
    """A spreadsheet would run text that begins like a formula, unless a quote comes first."""

    def guarded(x: Any) -> Any:
        return f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(guarded, x) for x in rows)
    return text.getvalue()
