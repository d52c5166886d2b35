"""What every comparison leaves: metrics.json, its tables and figures, and a report.html."""

import base64
import io
import json
import os
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jinja2
import rich.console
import rich.table
from matplotlib.figure import Figure

from jchgen.base import files
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.version import VERSION
from jchgen.report.sheets import Picture
from jchgen.report.tables import Table, as_csv
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.run_files import locate

METRICS_FILE, PAGE_FILE, ROWS_FILE = "metrics.json", "report.html", "rows.csv"
PICTURE_KINDS = ("png", "pdf")
OUR_FILE = re.compile(r"(tables/|panels/)?[\w-]+\.(png|pdf|csv|tex)")


def check_report_folder(out: Path, pictures: Iterable[str], overwrite: bool) -> None:
    files.refuse_stored(out)
    if out.is_file():
        raise UserError(f"--out {out} is a file. Name a folder.")
    names = [METRICS_FILE, PAGE_FILE, ROWS_FILE]
    names += [f"{x}.{kind}" for x in pictures for kind in PICTURE_KINDS]
    within = [path for folder in ("tables", "panels") for path in out.glob(f"{folder}/*.*")]
    files.refuse_overwrite(*(out / name for name in names), *within, unless=overwrite)


@dataclass(frozen=True, repr=False)
class Report:
    title: str
    verdict: list[str]
    method: str
    data: str
    """The name of the test data."""
    metrics: dict[str, Any]
    table_list: list[Table]
    pictures: list[Picture]
    rows: dict[str, Any] = field(default_factory=dict)
    """Columns of each test row's scores, for one method after the other."""

    def __repr__(self) -> str:
        return "\n".join(self.verdict)

    @property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for table in self.table_list}

    @property
    def figures(self) -> dict[str, Figure]:
        return {picture.name: picture.figure for picture in self.pictures}

    def naming_unfinished(self, runs: Iterable[Path]) -> "Report":
        """The verdict opens with each run whose training stopped short."""
        said = {str(run): Checkpoints(locate(run)).unfinished() for run in runs}
        stopped = {name: sentence for name, sentence in said.items() if sentence}
        metrics = self.metrics | {"unfinished": list(stopped)}
        return replace(self, verdict=[*stopped.values(), *self.verdict], metrics=metrics)

    def save(self, out: str | Path, overwrite: bool = False) -> None:
        """Write the folder that `jchgen evaluate` does."""
        check_report_folder(out := Path(out), (x.name for x in self.pictures), overwrite)
        with files.exclusive_file(out / METRICS_FILE, overwrite):
            self._write(out)

    def publish(self, out: Path) -> None:
        """For a command, which has claimed `out`. It also prints the tables and the verdict."""
        self._write(out)
        self._print()
        note(f"Wrote {out / PAGE_FILE}.")

    def _write(self, out: Path) -> None:
        """metrics.json comes last. An earlier report's other files go, or they would seem new."""
        content, about = dict(self._files()), {"data": self.data, **_machine()}
        drawn = [(x, base64.b64encode(content[f"{x.name}.png"]).decode()) for x in self.pictures]
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, ""), autoescape=True
        )
        page = templates.get_template("page.html").render(vars(self), drawn=drawn, about=about)
        stale = set(_earlier_files(out)) - content.keys()
        for name, data in (content | {PAGE_FILE: page.encode(errors="replace")}).items():
            with files.atomic(out / name) as partial:
                partial.write_bytes(data)
        for name in stale:
            (out / name).unlink(missing_ok=True)
        metrics = {"verdict": self.verdict, "about": about, **self.metrics, "files": list(content)}
        files.write_json(out / METRICS_FILE, metrics)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        for picture in self.pictures:
            for kind in PICTURE_KINDS:
                yield f"{picture.name}.{kind}", _saved(picture.figure, kind)
            for name, figure in picture.alone().items():
                yield f"panels/{picture.name}-{name}.pdf", _saved(figure, "pdf")
        # Excel takes a file for UTF-8 only if it begins with the mark.
        for table in self.table_list:
            yield f"tables/{table.name}.csv", table.csv().encode("utf-8-sig", "replace")
            yield f"tables/{table.name}.tex", table.latex().encode(errors="replace")
        if self.rows:
            rows = zip(*(column.tolist() for column in self.rows.values()), strict=True)
            yield ROWS_FILE, as_csv([self.rows, *rows]).encode("utf-8-sig", "replace")

    def _print(self) -> None:
        """Without the intervals, for which a terminal has no room."""
        console = rich.console.Console(markup=False, emoji=False, highlight=False)
        for table in self.table_list:
            printed = rich.table.Table(title=table.title, title_justify="left", box=None)
            for number, heading in enumerate(["", *table.headings]):
                printed.add_column(heading, justify="right" if number else "left", overflow="fold")
            for label, cells in table.rows:
                kept = (x and x._replace(interval=None) for x in cells)
                printed.add_row(label, *(" ".join(x.parts()).strip() if x else "" for x in kept))
            console.print(printed, "")
        console.print(*self.verdict, sep="\n")


def _saved(figure: Figure, kind: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind)
    figure.set_layout_engine("none")  # laid out once is enough
    return buffer.getvalue()


def _earlier_files(out: Path) -> Iterator[str]:
    if (path := out / METRICS_FILE).exists():
        with suppress(ValueError, TypeError, KeyError):  # another program's, or an older release's
            yield from filter(OUR_FILE.fullmatch, json.loads(path.read_bytes())["files"])


def _machine() -> dict[str, str]:
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    hardware = f"{devices}; {os.cpu_count()} {platform.machine()} cores"
    return {"jchgen": VERSION, "jax": jax.__version__, "hardware": hardware}
