"""`jchgen predict`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Natural, checked
from jchgen.cli.parsing import Flat, parse
from jchgen.importers.flags import FileFlags, SequenceFlags


@dataclass(frozen=True)
class Arguments:
    """Forecast the frames that follow each sequence of a CSI history.

    Example: jchgen predict pretrained --history history.npz --out forecast.npz
    """

    run: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]
    """A run folder, or `pretrained`."""
    history: Path
    """Complex CSI [N, frames, antennas, subcarriers]: a dataset folder, or an array file."""
    out: Path
    """An .npz file, a .mat file, or a dataset folder, which resumes if it is unfinished."""
    file: Flat[SequenceFlags]
    """How to read --history, where the file does not say."""
    draws: Count | None = None
    """Trajectories per sequence, at most 1,000. None: 30."""
    best_guess: bool = False
    """Write the point forecast [N, frames, antennas, subcarriers] in place of draws."""
    horizon: Count | None = None
    """Frames to forecast, at most 32 for `pretrained`. None: as the run's config says."""
    steps: Count | None = None
    """Network evaluations per frame, for the paper's models. None: as the run's config says."""
    seed: Natural = 0
    """Seed of the draws."""
    overwrite: bool = False
    """Replace an existing .npz or .mat file."""


def run(arguments: list[str]) -> None:
    given = checked(parse("predict", Arguments, arguments))
    if given.best_guess and given.draws:
        raise UserError("--best-guess writes one forecast, so --draws does not apply.")

    from jchgen.data.dataset import Timing
    from jchgen.data.outputs import Output
    from jchgen.importers.opening import open_dataset

    out = Output(given.out, given.overwrite, [given.history])
    histories = open_dataset(given.history, FileFlags(**vars(given.file)), Timing)

    from jchgen.forecast.model import ForecastModel
    from jchgen.forecast.prediction import write_forecasts
    from jchgen.training.run_files import locate

    write_forecasts(
        ForecastModel.load(locate(given.run)),
        histories,
        out,
        draws=None if given.best_guess else given.draws or 30,
        horizon=given.horizon,
        steps=given.steps,
        seed=given.seed,
    )
    note(f"Wrote {given.out}.")
