"""`jchgen evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro
from annotated_types import Gt, Le

from jchgen.base import files
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Natural, checked
from jchgen.cli.parsing import parse


@dataclass(frozen=True)
class Arguments:
    """Score runs on channels that they did not train on, beside nearest-neighbour baselines.

    Example: jchgen evaluate runs/site_fast --draws 16 --out runs/site_fast/report
    """

    runs: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="RUN...")]
    """One or more run folders."""
    out: Path
    """The folder for metrics.json, report.html and the figure."""
    data: Path | None = None
    """Test channels: a dataset folder or an .npz file. None: the first run's test split."""
    draws: Annotated[int, Gt(0), Le(256)] = 1
    """Generated channels per position. From 2 on, the energy score is reported too."""
    steps: Count | None = None
    """Network evaluations per channel. None: as each run's config says."""
    seed: Natural = 0
    """Seed of the generated channels."""
    overwrite: bool = False
    """Replace an earlier report in that folder."""


def run(arguments: list[str]) -> None:
    given = checked(parse("evaluate", Arguments, arguments))
    if not given.runs:
        raise UserError("Name at least one run folder.")

    from jchgen.data.sources import open_dataset
    from jchgen.report.page import METRICS_FILE, PAGE_FILE
    from jchgen.report.site import PICTURE_FILE, site_report
    from jchgen.site.evaluation import evaluate

    if given.out.is_file():
        raise UserError(f"--out {given.out} is a file. Name a folder.")
    if not given.overwrite:
        files.refuse_overwrite(
            *(given.out / name for name in (METRICS_FILE, PAGE_FILE, PICTURE_FILE))
        )
    data = open_dataset(given.data) if given.data else None
    runs = list(dict.fromkeys(given.runs))
    evaluation = evaluate(runs, data, draws=given.draws, steps=given.steps, seed=given.seed)
    report = site_report(
        evaluation, {"draws": given.draws, "steps": given.steps, "seed": given.seed}
    )
    report.write(given.out, PICTURE_FILE)
    report.print_first_table()
    note(f"Wrote {given.out / PAGE_FILE} and {given.out / PICTURE_FILE}.")
