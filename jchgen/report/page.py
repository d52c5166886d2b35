"""What every evaluation leaves: metrics.json, a picture, and a self-contained report.html."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import rich.console
import rich.table
from matplotlib.figure import Figure

from jchgen.base import files

METRICS_FILE = "metrics.json"
PAGE_FILE = "report.html"


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, title: str, headings: dict[str, str], scores: dict[str, dict[str, Any]]) -> "Table":
        """A row for each name in `scores`, and a column for each heading that some row has."""
        keys = [key for key in headings if any(key in row for row in scores.values())]
        rows = [
            [name, *(f"{row[key]:#.3g}" if key in row else "" for key in keys)]
            for name, row in scores.items()
        ]
        return cls(title, ["", *(headings[key] for key in keys)], rows)


@dataclass(frozen=True)
class Report:
    title: str
    summary: str
    metrics: dict[str, Any]
    tables: list[Table]
    figure: Figure

    def write(self, out: Path, picture_file: str) -> None:
        picture = io.BytesIO()
        self.figure.savefig(picture, format="png", dpi=110)
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, ""), autoescape=True
        )
        page = templates.get_template("page.html").render(
            vars(self), picture=base64.b64encode(picture.getvalue()).decode()
        )
        for name, content in ((picture_file, picture.getvalue()), (PAGE_FILE, page.encode())):
            with files.atomic(out / name) as partial:
                partial.write_bytes(content)
        files.write_json(out / METRICS_FILE, self.metrics)

    def print_tables(self) -> None:
        console = rich.console.Console(markup=False, emoji=False, highlight=False)
        for table in self.tables:
            printed = rich.table.Table(title=table.title, title_justify="left", box=None)
            for number, heading in enumerate(table.headings):
                printed.add_column(heading, justify="right" if number else "left", overflow="fold")
            for row in table.rows:
                printed.add_row(*row)
            console.print(printed, "")
