"""What every comparison leaves: metrics.json, its figures, and a self-contained report.html."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
import rich.console
import rich.table
from matplotlib.figure import Figure

from jchgen.base import files
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.run_files import locate

METRICS_FILE = "metrics.json"
PAGE_FILE = "report.html"
PICTURE_KINDS = ("png", "pdf")


def check_report_folder(out: Path, pictures: Iterable[str], overwrite: bool) -> None:
    files.refuse_stored(out)
    if out.is_file():
        raise UserError(f"--out {out} is a file. Name a folder.")
    names = [METRICS_FILE, PAGE_FILE, *(f"{x}.{kind}" for x in pictures for kind in PICTURE_KINDS)]
    files.refuse_overwrite(*(out / name for name in names), unless=overwrite)


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""

    @classmethod
    def of(
        cls, title: str, headings: dict[str, str], scores: dict[str, dict[str, Any]], note: str = ""
    ) -> "Table":
        """A row for each name in `scores`, and a column for each heading that some row has."""
        keys = [key for key in headings if any(key in row for row in scores.values())]
        rows = [
            [name, *(f"{row[key]:#.3g}".rstrip(".") if key in row else "" for key in keys)]
            for name, row in scores.items()
        ]
        return cls(title, ["", *(headings[key] for key in keys)], rows, note)


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    note: str
    figure: Figure


@dataclass(frozen=True)
class Report:
    title: str
    verdict: list[str]
    method: str
    metrics: dict[str, Any]
    tables: list[Table]
    pictures: list[Picture]

    def naming_unfinished(self, runs: Iterable[Path]) -> "Report":
        """The verdict opens with each run whose training stopped short."""
        said = {str(run): Checkpoints(locate(run)).unfinished() for run in runs}
        stopped = {name: sentence for name, sentence in said.items() if sentence}
        metrics = self.metrics | {"unfinished": list(stopped)}
        return replace(self, verdict=[*stopped.values(), *self.verdict], metrics=metrics)

    def publish(self, out: Path) -> None:
        """Write the files, with metrics.json last, and print the tables and the verdict."""
        content = {}
        for picture in self.pictures:
            for kind in PICTURE_KINDS:
                picture.figure.savefig(buffer := io.BytesIO(), format=kind, dpi=110)
                picture.figure.set_layout_engine("none")  # laid out once is enough
                content[f"{picture.name}.{kind}"] = buffer.getvalue()
        drawn = [(x, base64.b64encode(content[f"{x.name}.png"]).decode()) for x in self.pictures]
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, ""), autoescape=True
        )
        page = templates.get_template("page.html").render(vars(self), drawn=drawn)
        for name, data in (content | {PAGE_FILE: page.encode(errors="replace")}).items():
            with files.atomic(out / name) as partial:
                partial.write_bytes(data)
        files.write_json(out / METRICS_FILE, {"verdict": self.verdict, **self.metrics})
        self._print()
        note(f"Wrote {out / PAGE_FILE}.")

    def _print(self) -> None:
        console = rich.console.Console(markup=False, emoji=False, highlight=False)
        for table in self.tables:
            printed = rich.table.Table(title=table.title, title_justify="left", box=None)
            for number, heading in enumerate(table.headings):
                printed.add_column(heading, justify="right" if number else "left", overflow="fold")
            for row in table.rows:
                printed.add_row(*row)
            console.print(printed, "")
        console.print(*self.verdict, sep="\n")
