"""`jchgen export stochastic`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.settings import checked
from jchgen.cli.parsing import Flat, parse
from jchgen.importers.flags import FileFlags
from jchgen.radio.panels import Site
from jchgen.radio.subcarriers import as_subcarriers
from jchgen.simulate.stochastic import StochasticExport, export_stochastic


@dataclass(frozen=True)
class Arguments:
    """Write 3GPP channels for a site's BS, panels and positions. Run it again to resume.

    Example: jchgen export stochastic --data site.npz --model UMa --count 10000 --out uma
    """

    out: Path
    """A dataset folder, an .npz file or a .mat file."""
    settings: Flat[StochasticExport]
    file: Flat[FileFlags]
    """What --data does not say of the site."""
    data: Path | None = None
    """The site. None: give --positions, --bs-panel, --ue-panel, --bs-position and --carrier-hz."""
    overwrite: bool = False
    """Replace an existing .npz or .mat file."""


def run(arguments: list[str]) -> None:
    given = checked(parse("export stochastic", Arguments, arguments))

    from jchgen.data.dataset import has_signal
    from jchgen.data.outputs import Output
    from jchgen.importers.formats import UNKNOWN
    from jchgen.importers.metadata import Metadata
    from jchgen.importers.opening import read_positions, stream_dataset

    out = Output(given.out, given.overwrite, (given.data, given.file.positions))
    if given.data is not None:
        dataset = stream_dataset(given.data, given.file, Site).of_kind(Site)
        reached = [block["positions"][has_signal(block)] for block in dataset.blocks]
        if not sum(map(len, reached)):
            raise UserError(f"{dataset.name} has no user with a path.")
        site, positions = dataset.info, np.concatenate(reached)
    else:
        info = Metadata({}, UNKNOWN, given.file)
        bs_panel, ue_panel = info.panel("bs"), info.panel("ue")
        if not (given.file.positions and bs_panel and ue_panel):
            raise UserError(
                "Give the site as --data, or by --positions, --bs-panel and --ue-panel."
            )
        if given.file.subcarrier_spacing_hz:
            raise UserError("Without --data, list the subcarriers with --subcarriers-hz.")
        grid = given.file.subcarriers_hz
        grid = grid and as_subcarriers("--subcarriers-hz", grid)
        site = info.completing(Site(bs_panel, ue_panel, subcarriers_hz=grid))
        positions = read_positions(given.file.positions, given.file.positions_variable)
    count = export_stochastic(site, positions, given.settings, out)
    note(f"{given.out} holds {count:,} channels.")
