"""`jchgen export model`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import jchgen
from jchgen.base import files
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Vector, checked, flag
from jchgen.cli.parsing import parse

FLAGS = {
    "site": ("steps", "antenna_order", "origin"),
    "forecast": ("steps", "draws", "horizon", "history_shape"),
}


@dataclass(frozen=True)
class Arguments:
    """Write a sampler or a predictor as a jax.export file, which runs without jchgen.

    Example: jchgen export model runs/site_fast --out sampler.jax
    """

    run: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]
    """A run folder, or `pretrained`."""
    out: Path
    """The file to write."""
    platforms: tuple[Literal["cpu", "cuda", "tpu"], ...] = ()
    """Where it is to run. Left out: on this machine's kind of device."""
    steps: Count | None = None
    """Sampler steps; site_fast and forecast_fast have none. None: as the run's config says."""
    antenna_order: str | None = None
    """For a site, the order of the antennas, such as sionna. None: that of the training data."""
    origin: Vector | None = None
    """For a site, the point that positions are given from: x, y, z in metres. None: 0 0 0."""
    draws: Count | None = None
    """For a predictor, trajectories per history. None: the point forecast, without that axis."""
    horizon: Count | None = None
    """For a predictor, frames to forecast. None: as the run's config says."""
    history_shape: tuple[Count, Count, Count] | None = None
    """For a predictor, a history's frames, antennas and subcarriers. None: as in its training."""
    overwrite: bool = False
    """Replace an existing file."""


def run(arguments: list[str]) -> None:
    given = checked(parse("export model", Arguments, arguments))
    files.refuse_overwrite(given.out, unless=given.overwrite)

    from jchgen.inference.portable import write_portable

    model = jchgen.load(given.run)
    task = model.config.task
    chosen: dict[str, Any] = {
        name: value
        for names in FLAGS.values()
        for name in names
        if (value := getattr(given, name)) is not None
    }
    if misplaced := sorted(chosen.keys() - FLAGS[task]):
        raise UserError(f"{given.run} is a {task} run, so {flag(misplaced[0])} does not apply.")
    with files.exclusive_file(given.out, given.overwrite):
        write_portable(model.portable(**chosen), given.out, tuple(dict.fromkeys(given.platforms)))
    note(f"Wrote {given.out}.")
