"""`jchgen downstream estimation`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.base.settings import as_json, checked
from jchgen.cli.parsing import Flat, parse
from jchgen.downstream.settings import Estimation
from jchgen.importers.flags import FileFlags


@dataclass(frozen=True)
class Arguments:
    """Recover channels from few noisy pilots with a twin as the prior, beside the usual estimators.

    Example: jchgen downstream estimation runs/site_fast --out runs/estimation
    """

    runs: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="RUN...")]
    """Runs of site_fast, of one site."""
    out: Path
    """The folder for metrics.json, report.html and the figure."""
    settings: Flat[Estimation]
    file: Flat[FileFlags]
    """How to read --test, where the file does not say."""
    test: Path | None = None
    """Real channels to score on. None: the first run's test split."""
    overwrite: bool = False
    """Replace an earlier report in that folder."""


def run(arguments: list[str]) -> None:
    given = parse("downstream estimation", Arguments, arguments)
    settings = checked(given.settings)
    if not given.runs:
        raise UserError("Name at least one run folder.")

    from jchgen.downstream.estimation import compare
    from jchgen.importers.opening import open_if_given
    from jchgen.radio.panels import Site
    from jchgen.report.estimation import PICTURE, make_report
    from jchgen.report.page import METRICS_FILE, check_report_folder
    from jchgen.training.run_files import locate

    check_report_folder(given.out, [PICTURE], given.overwrite)
    test = open_if_given(given.test, given.file, Site)
    with files.exclusive_file(given.out / METRICS_FILE, given.overwrite):
        results = compare(list(map(locate, dict.fromkeys(given.runs))), test, settings)
        data = str(given.test or f"the test split of {given.runs[0]}")
        make_report(results, as_json(settings), data).naming_unfinished(given.runs).publish(
            given.out
        )
