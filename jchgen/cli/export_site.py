"""`jchgen export site`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.cli.parsing import Flat, parse, peek
from jchgen.simulate.scenario import PRESETS, Scenario


@dataclass(frozen=True)
class Arguments:
    """Ray-trace a site with Sionna RT into a dataset folder. Run it again to resume.

    Example: jchgen export site --scene etoile --bs-position 90 50 25 --count 2000 --out etoile
    """

    out: Path
    """The dataset folder to write."""
    scenario: Flat[Scenario]
    positions: Path | None = None
    """A table, .npy or .npz of user positions in metres, in place of the disc."""
    positions_variable: str | None = None
    """The array of positions in that file, or the table's columns, as in a,b,c."""
    preset: str | None = None
    """Take the defaults from a scenario of the paper: 28ghz_los, 3p5ghz_los or 3p5ghz_mixed."""


def run(arguments: list[str]) -> None:
    preset = peek("--preset", arguments)
    if preset is not None and preset not in PRESETS:
        raise UserError(f"--preset {preset}: choose from {', '.join(PRESETS)}.")
    defaults = Arguments(tyro.MISSING, PRESETS[preset] if preset else Scenario())
    given = parse("export site", Arguments, arguments, defaults)

    from jchgen.importers.opening import read_positions
    from jchgen.simulate.site_export import export_site

    listed = read_positions(given.positions, given.positions_variable) if given.positions else None
    note(f"{given.out} holds {export_site(given.scenario, given.out, listed)} channels.")
