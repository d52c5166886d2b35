"""`jchgen sample`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Draws, Natural, NonNegative, Positive, checked, flag
from jchgen.cli.hosts import Hosts
from jchgen.cli.parsing import Flat, parse
from jchgen.radio.subcarriers import SubcarrierCount, grid_of_flags

MOTION = ("frame_period_s", "speed_kmh")
# For each flag, those that make no sense beside it.
EXCLUDED = {
    "best_guess": ("paths", "draws", "consistent", "frames", "tracks", "steps"),
    "paths": ("frames", "tracks", "subcarriers", "out_order"),
    "tracks": ("positions", "count", "draws", "speed_kmh", "steps"),
    "frames": ("positions", "draws", "steps"),
}


@dataclass(frozen=True)
class Arguments:
    """Generate channels at given positions, all over the site, or along moving users' tracks.

    Example: jchgen sample runs/site_fast --count 100000 --out channels.npz
    """

    run: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]
    """A run folder."""
    out: Path
    """An .npz file, a .mat file, or a dataset folder, which resumes if it is unfinished."""
    hosts: Flat[Hosts]
    positions: Path | None = None
    """Positions in metres: a table with columns x, y and perhaps z, a dataset or an array file.
    A run that learned from latitude and longitude takes those too."""
    positions_variable: str | None = None
    """The array of positions or tracks in that file, if its name is unusual."""
    count: Count | None = None
    """In place of --positions, this many random ones near the training users; below 2³¹."""
    draws: Draws | None = None
    """Channels per position, along a second axis. None: one, without that axis."""
    consistent: bool = False
    """Make each draw one world, continuous over all positions. Without it, rows are independent."""
    best_guess: bool = False
    """In place of a draw, the one channel most like the true one."""
    paths: bool = False
    """In place of channels, their paths: gains, delays and directions."""
    subcarriers: SubcarrierCount | None = None
    """This many around the carrier, in place of the training data's."""
    subcarrier_spacing_hz: Positive | None = None
    """Between those subcarriers."""
    frames: Count | None = None
    """Give the CSI of moving users, with this many frames for each."""
    frame_period_s: Positive | None = None
    """Seconds from one frame to the next."""
    speed_kmh: tuple[NonNegative, NonNegative] | None = None
    """The lowest and highest speed of the straight, random tracks of --count."""
    tracks: Path | None = None
    """In place of --count, the users' routes: an array [N, frames, 2 or 3], or positions point
    after point, with --frames to a track."""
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
    _refuse_contradictions(given)
    grid = grid_of_flags(given.subcarriers, given.subcarrier_spacing_hz)

    from jchgen.data.outputs import Output
    from jchgen.importers.opening import read_positions
    from jchgen.training.run_files import locate
    from jchgen.training.run_folder import read_header

    out = Output(given.out, given.overwrite, [given.positions, given.tracks], given.hosts.join())
    where: Any = given.count
    projection = read_header(locate(given.run), "site").data["site"].get("projection")
    if given.positions:
        where = read_positions(given.positions, given.positions_variable, projection)

    from jchgen.site.model import SiteModel
    from jchgen.site.synthesis import synthesise, synthesise_sequences
    from jchgen.site.tracks import read_tracks

    if given.tracks:
        where = read_tracks(given.tracks, given.positions_variable, given.frames, projection)
    model = SiteModel.load(locate(given.run))
    options: dict[str, Any] = {"seed": given.seed, "antenna_order": given.out_order}
    options |= {"consistent": given.consistent, "subcarriers_hz": grid}
    if given.frames or given.tracks:
        options |= {name: getattr(given, name) for name in ("frames", *MOTION)}
        order = synthesise_sequences(model, where, out, **options)
    else:
        output = "paths" if given.paths else "best guess" if given.best_guess else "channels"
        options |= {"draws": given.draws, "steps": given.steps, "output": output}
        order = synthesise(model, where, out, **options)
    note(f"Wrote {given.out}" + ("." if given.paths else f", with antennas in the order {order}."))


def _refuse_contradictions(given: Arguments) -> None:
    for name, others in EXCLUDED.items():
        for other in others:
            if getattr(given, name) and getattr(given, other):
                raise UserError(f"{flag(other)} does not apply with {flag(name)}. Leave one out.")
    if not given.tracks and (given.positions is None) == (given.count is None):
        raise UserError("Give either --positions FILE or --count N, or --tracks FILE.")
    if given.positions_variable and not (given.positions or given.tracks):
        raise UserError("--positions-variable says how to read --positions, which is missing.")
    motion = [getattr(given, name) for name in ("frames", *MOTION)]
    if not given.tracks and any(motion) and not all(motion):
        raise UserError(
            "Moving users need --count, --frames, --frame-period-s and --speed-kmh LOW HIGH "
            "together, or their routes as --tracks FILE."
        )
