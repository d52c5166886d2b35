"""Figures for an IEEE page: one or two columns wide, in 8-point TrueType, and legible in grey."""

import textwrap
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

COLUMN_INCHES, PAGE_INCHES = 3.5, 7.16
STYLE: Any = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "savefig.dpi": 200,
    "text.parse_math": False,  # a dollar sign in a user's label is no mathematics
}
# Okabe and Ito's colours, which the colour-blind tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^vDx+*<>pd"
TRUTH: dict[str, Any] = {"color": "k", "linewidth": 1.6, "label": " true"}
LINE_INCHES, LETTER_INCHES, HANDLE_INCHES = 0.125, 0.06, 0.65


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(STYLE)


def wrapped(label: str, letters: int = 30, lines: int = 2) -> str:
    """If it is too long even so, its middle is left out."""
    most = lines * letters
    label = label if len(label) <= most else f"{label[: most // 2 - 1]}…{label[-most // 2 :]}"
    return "\n".join(textwrap.wrap(label, letters)) or " "


def curve(number: int, label: str) -> dict[str, Any]:
    """The style of a method's line. A label that began with an underscore would be left out."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number % len(DASHES)],
        "marker": MARKERS[number % len(MARKERS)],
        "markerfacecolor": "none",
        "label": f" {wrapped(label)}",
    }


class Sheet(Figure):
    """Keeps its fonts wherever it is saved."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)


class Scale(NamedTuple):
    colours: ScalarMappable
    label: str
    ticks: Any = None


class Panel(NamedTuple):
    name: str
    draw: Callable[[Axes], Scale | None]


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    note: str
    panels: list[Panel]
    columns: int = 1
    row_inches: float = 2.1
    alike: bool = False
    """Whether all panels have the same axes and colours, which are then labelled once."""

    @cached_property
    def figure(self) -> Figure:
        return self._drawn(self.panels, self.columns, self.row_inches)

    def alone(self) -> dict[str, Figure]:
        """Each of several panels, one column wide."""
        several = self.panels if len(self.panels) > 1 else []
        return {x.name: self._drawn([x], 1, 1.8 if self.alike else 2.5) for x in several}

    def _drawn(self, panels: list[Panel], columns: int, row_inches: float) -> Figure:
        columns = min(columns, len(panels))
        rows, width = -(-len(panels) // columns), PAGE_INCHES if columns > 1 else COLUMN_INCHES
        with styled():
            figure = Sheet(width, rows * row_inches + 0.3 * self.alike)
            axes = [figure.add_subplot(rows, columns, n + 1) for n in range(len(panels))]
            for ax, panel in zip(axes, panels, strict=True):
                scale = panel.draw(ax)
                if self.alike:
                    ax.label_outer()
                if scale and (ax is axes[-1] or not self.alike):
                    beside = axes if self.alike else ax
                    figure.colorbar(scale[0], ax=beside, label=scale.label, ticks=scale.ticks)
            _add_legend(figure, axes)
        return figure


def _add_legend(figure: Figure, axes: list[Axes]) -> None:
    """Below the panels, in room of its own."""
    handles: dict[str, Any] = {}
    for ax in axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            handles.setdefault(label, handle)
    if not handles:
        return
    letters = max(len(line) for label in handles for line in label.split("\n"))
    columns = max(int(figure.get_figwidth() / (HANDLE_INCHES + LETTER_INCHES * letters)), 1)
    rows, lines = -(-len(handles) // columns), max(label.count("\n") + 1 for label in handles)
    figure.set_figheight(figure.get_figheight() + rows * LINE_INCHES * (lines + 0.4) + 0.1)
    labels = [label.strip() for label in handles]
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns)
