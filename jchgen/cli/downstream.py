"""What the two `jchgen downstream` commands share."""

import importlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import tyro

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.base.settings import as_json, checked
from jchgen.cli.parsing import Flat, parse, peek
from jchgen.downstream.settings import ANGLE_DELAY, Alignment, Comparison, Compression
from jchgen.importers.flags import FileFlags

TASKS = {"compression": Compression, "alignment": Alignment}


@dataclass(frozen=True)
class Arguments[Settings: Comparison]:
    """Train a task's network on scarce, generated, augmented and plentiful data, and compare.

    Run it again to resume.

    Example: jchgen downstream compression runs/200 runs/1000 --out runs/compression

    Example: jchgen downstream alignment runs/200 --probes 4 16 --out runs/alignment
    """

    runs: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="RUN...")]
    """Generators of one site. Each is compared with other uses of the samples that it saw."""
    out: Path
    """The folder for metrics.json, report.html and the figures."""
    settings: Flat[Settings]
    file: Flat[FileFlags]
    """How to read --data and --test, where the files do not say."""
    data: Path | None = None
    """Real channels for the arm `all real`. None: those that --train-size left unused."""
    test: Path | None = None
    """Real channels to score on. None: the first run's test split, or else a fifth of --data."""
    stochastic: Path | None = None
    """The output of `jchgen export stochastic`, for the 3GPP arms. None: no such arms."""
    overwrite: bool = False
    """Replace an earlier report in that folder."""


def run(arguments: list[str], task: str) -> None:
    generic: Any = Arguments
    given = parse(f"downstream {task}", generic[TASKS[task]], arguments)
    settings = checked(given.settings)
    if not given.runs:
        raise UserError("Name at least one run folder.")

    from jchgen.downstream.angle_delay import first_taps
    from jchgen.downstream.real_data import gather
    from jchgen.downstream.trial import SCORES_FILE
    from jchgen.importers.opening import open_dataset, open_if_given
    from jchgen.radio.panels import Site
    from jchgen.report import downstream as layout
    from jchgen.report.page import check_report_folder
    from jchgen.training.run_files import locate

    check_report_folder(given.out, [task], given.overwrite)
    test = given.test and open_dataset(given.test, given.file, Site)
    data = open_if_given(given.data, given.file, Site) if given.data or not test else None
    stochastic = given.stochastic and open_dataset(given.stochastic)
    folders = list(map(locate, dict.fromkeys(given.runs)))
    view = partial(first_taps, taps=settings.taps) if task == "compression" else None
    real_data = gather(folders, data, test, stochastic, settings.total, view)
    if real_data.site.subcarriers_hz:
        defaults = replace(given, settings=ANGLE_DELAY)
        settings = parse(f"downstream {task}", generic[Compression], arguments, defaults).settings
    elif peek("--taps", arguments):
        raise UserError("--taps does not apply: the comparison is narrowband. Leave it out.")
    compare = importlib.import_module(f"jchgen.downstream.{task}").compare
    with files.exclusive(given.out):
        outcome = compare(real_data, settings, given.out)
        report = getattr(layout, task)(outcome, as_json(settings))
        report.naming_unfinished(given.runs).publish(given.out)
        (given.out / SCORES_FILE).unlink(missing_ok=True)
