"""`jchgen evaluate`."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro
from annotated_types import Ge, Gt, Le

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Natural, checked, flag
from jchgen.cli.parsing import Flat, parse
from jchgen.importers.flags import FileFlags


@dataclass(frozen=True)
class Arguments:
    """Score runs, or any tool's output, on data that they did not train on, beside baselines.

    Example: jchgen evaluate runs/site_fast --draws 16 --out runs/site_fast/report
    """

    runs: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="RUN...")]
    """Run folders of one task, or `pretrained`. With --generated there may be none."""
    out: Path
    """The folder for metrics.json, report.html, the tables and the figures."""
    file: Flat[FileFlags]
    """How to read --data and --train, where the file does not say."""
    data: Path | None = None
    """A dataset folder or an array file. None: the first run's test split, or simulated CSI."""
    generated: tuple[Path, ...] = ()
    """Files of any tool's channels or forecasts, with a row for each row of the test data."""
    train: Path | None = None
    """The channels that those learned from, which the baselines copy. None: the first run's."""
    labels: tuple[str, ...] = ()
    """A name for each run, and then for each file. Equal ones are repeats of one method."""
    group_by: tuple[str, ...] = ()
    """Also score by the values of these keys of the test data, which have one for each row."""
    draws: Annotated[int, Gt(0), Le(256)] | None = None
    """Draws per sample. None: 16 for a site, 30 for a forecast. The energy score needs 2."""
    steps: tuple[Count, ...] = ()
    """Sampler step counts to score each run at, if it has steps. Left out: as its config says."""
    snr_db: tuple[Annotated[float, Ge(-60), Le(200)], ...] = ()
    """For a forecast, the histories' SNRs in dB. Left out: 0 10 20, or with --generated 20."""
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
    if not given.runs and not (given.generated and given.data):
        raise UserError("Name at least one run folder, or give --generated FILE and --data FILE.")
    if given.train and not given.generated:
        raise UserError("--train says what --generated learned from, which is missing.")

    from jchgen.data.dataset import KINDS
    from jchgen.importers.generated import Generated
    from jchgen.importers.opening import open_dataset, open_if_given
    from jchgen.report.evaluating import Contest, task_of
    from jchgen.report.page import METRICS_FILE, check_report_folder
    from jchgen.training.run_files import locate
    from jchgen.training.run_folder import read_header
    from jchgen.training.scoring import names_of

    runs, outputs = list(dict.fromkeys(given.runs)), list(dict.fromkeys(given.generated))
    names = names_of(runs + outputs, given.labels)
    # Only a comparison without runs must read the data to know its task.
    data = None if runs else open_if_given(given.data, given.file, None)
    task = task_of(data) if data else read_header(locate(runs[0])).task
    settings: dict[str, Any] = {"draws": given.draws, "steps": sorted(set(given.steps))}
    settings["seed"] = given.seed
    forecasting = {"snr_db": given.snr_db, "history": given.history, "horizon": given.horizon}
    if task == "forecast":
        settings |= {"snrs_db": forecasting.pop("snr_db"), **forecasting}
    elif name := next((name for name, value in forecasting.items() if value), None):
        what = f"{runs[0]} is a site run" if runs else f"{given.data} holds a site's channels"
        raise UserError(f"{what}, so {flag(name)} does not apply. Leave it out.")
    pictures = importlib.import_module(f"jchgen.report.{task}").PICTURES
    check_report_folder(given.out, pictures, given.overwrite)
    data = data or open_if_given(given.data, given.file, KINDS[task])
    theirs = zip(names[len(runs) :], outputs, strict=True)
    contest = Contest(
        task,
        data,
        list(zip(names, runs, strict=False)),
        [
            (x._replace(method=x.method or x.label), Generated.of(path, str(path)))
            for x, path in theirs
        ],
        open_dataset(given.train, given.file, KINDS[task]) if given.train else None,
        given.group_by,
    )
    with files.exclusive_file(given.out / METRICS_FILE, given.overwrite):
        contest.report(settings).publish(given.out)
