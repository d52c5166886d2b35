"""`jchgen sample`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Draws, Natural, checked
from jchgen.cli.hosts import Hosts
from jchgen.cli.parsing import Flat, parse


@dataclass(frozen=True)
class Arguments:
    """Generate channels at given positions, or all over the site.

    Example: jchgen sample runs/site_fast --count 100000 --out channels.npz
    """

    run: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]
    """A run folder."""
    out: Path
    """An .npz file, a .mat file, or a dataset folder, which resumes if it is unfinished."""
    hosts: Flat[Hosts]
    positions: Path | None = None
    """Positions in metres: a table with columns x, y and perhaps z, a dataset or an array file."""
    positions_variable: str | None = None
    """The array of positions in that file, if its name is unusual."""
    count: Count | None = None
    """In place of --positions, this many random ones near the training users; below 2³¹."""
    draws: Draws | None = None
    """Channels per position, along a second axis. None: one, without that axis."""
    steps: Count | None = None
    """Sampler steps per channel; site_fast has none. None: as the run's config says."""
    seed: Natural = 0
    """Seed of the positions and the channels."""
    out_order: str | None = None
    """Antenna order of an .npz or .mat, such as sionna. None: that of the training data."""
    overwrite: bool = False
    """Replace an existing .npz or .mat file."""


def run(arguments: list[str]) -> None:
    given = checked(parse("sample", Arguments, arguments))
    if (given.positions is None) == (given.count is None):
        raise UserError("Give either --positions FILE or --count N.")
    if given.positions_variable and not given.positions:
        raise UserError("--positions-variable says how to read --positions, which is missing.")

    from jchgen.data.outputs import Output
    from jchgen.importers.opening import read_positions

    out = Output(given.out, given.overwrite, [given.positions], given.hosts.join())
    listed = given.positions
    positions = read_positions(listed, given.positions_variable) if listed else given.count
    assert positions is not None

    from jchgen.site.model import SiteModel
    from jchgen.site.synthesis import synthesise
    from jchgen.training.run_files import locate

    model = SiteModel.load(locate(given.run))
    order = synthesise(
        model,
        positions,
        out,
        draws=given.draws,
        steps=given.steps,
        seed=given.seed,
        antenna_order=given.out_order,
    )
    note(f"Wrote {given.out}, with antennas in the order {order}.")
