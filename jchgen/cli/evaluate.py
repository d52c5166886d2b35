"""`jchgen evaluate`."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro
from annotated_types import Ge, Gt, Le, MinLen

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Natural, checked
from jchgen.cli.parsing import Flat, parse, peek
from jchgen.importers.flags import FileFlags


@dataclass(frozen=True)
class Arguments:
    """Score runs on channels that they did not train on, beside simple baselines.

    Example: jchgen evaluate runs/site_fast --draws 16 --out runs/site_fast/report
    """

    runs: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="RUN...")]
    """One or more run folders of one task, or `pretrained`."""
    out: Path
    """The folder for metrics.json, report.html and the figures."""
    file: Flat[FileFlags]
    """How to read --data, where the file does not say."""
    data: Path | None = None
    """A dataset folder or an array file. None: the first run's test split, or simulated CSI."""
    draws: Annotated[int, Gt(0), Le(256)] | None = None
    """Draws per sample. None: 16 for a site, 30 for a forecast. The energy score needs 2."""
    steps: tuple[Count, ...] = ()
    """Sampler step counts to score each run at, if it has steps. Left out: as its config says."""
    snr_db: Annotated[tuple[Annotated[float, Ge(-60), Le(200)], ...], MinLen(1)] = (0.0, 10.0, 20.0)
    """For a forecast, the SNRs in dB of the noise that is added to the histories."""
    history: Annotated[int, Ge(4), Le(256)] | None = None
    """For a forecast, the frames that it is made from. None: the data's `past`, or the runs'."""
    horizon: Count | None = None
    """The frames to forecast. None: all after the data's `past`, or as the runs' configs say."""
    seed: Natural = 0
    """Seed of the draws and of the noise."""
    overwrite: bool = False
    """Replace an earlier report in that folder."""


def run(arguments: list[str]) -> None:
    given = checked(parse("evaluate", Arguments, arguments))
    if not given.runs:
        raise UserError("Name at least one run folder.")

    from jchgen.data.dataset import KINDS
    from jchgen.importers.opening import open_if_given
    from jchgen.report.page import METRICS_FILE, check_report_folder
    from jchgen.training.run_files import locate
    from jchgen.training.run_folder import read_header

    runs = list(dict.fromkeys(given.runs))
    task = read_header(locate(runs[0])).task
    for name in ("--snr-db", "--history", "--horizon"):
        if task == "site" and peek(name, arguments):
            raise UserError(f"{runs[0]} is a site run, so {name} does not apply. Leave it out.")
    evaluation = importlib.import_module(f"jchgen.{task}.evaluation.scoring")
    layout = importlib.import_module(f"jchgen.report.{task}")
    settings: dict[str, Any] = {
        "draws": given.draws or evaluation.DEFAULT_DRAWS,
        "steps": sorted(set(given.steps)),
        "seed": given.seed,
    }
    if task == "forecast":
        settings |= {"snrs_db": given.snr_db, "history": given.history, "horizon": given.horizon}
    check_report_folder(given.out, layout.PICTURES, given.overwrite)
    data = open_if_given(given.data, given.file, KINDS[task])
    with files.exclusive_file(given.out / METRICS_FILE, given.overwrite):
        report = layout.make_report(evaluation.evaluate(runs, data, **settings), settings)
        report.naming_unfinished(runs).publish(given.out)
