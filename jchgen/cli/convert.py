"""`jchgen convert`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.cli.parsing import Flat, parse
from jchgen.importers.flags import FileFlags


@dataclass(frozen=True)
class Arguments:
    """Bring another tool's channels into jchgen's layout, or write a dataset in another form.

    Where a file leaves something open, the error names the flag and ranks the likely answers.

    Example: jchgen convert city.npz --format deepmimo --bs-panel 4 8 --ue-panel 2 2 --out city
    """

    files: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="FILE...")]
    """.npz, .npy, .mat or HDF5 files, or dataset folders. Several of one site are joined."""
    out: Path
    """A dataset folder, which resumes if it is unfinished; an .npz file; or a .mat file."""
    file: Flat[FileFlags]
    """How to read the files, where they do not say."""
    out_order: str | None = None
    """Antenna order of an .npz or .mat output, such as deepmimo. None: sionna, which is ours."""
    drop_los: bool = False
    """Leave out the labels of line of sight, so as to join files of which only some have them."""
    overwrite: bool = False
    """Replace an existing .npz or .mat file."""


def run(arguments: list[str]) -> None:
    given = parse("convert", Arguments, arguments)
    if not given.files:
        raise UserError("Name a file to convert.")
    if len(given.files) > 1 and (given.file.positions or given.file.nlos):
        raise UserError("--positions and --nlos go with a single FILE.")

    from jchgen.data.conversion import convert
    from jchgen.data.outputs import Output
    from jchgen.data.summary import describe
    from jchgen.importers.opening import merged, stream_dataset

    out = Output(given.out, given.overwrite, (*given.files, given.file.positions, given.file.nlos))
    datasets = [stream_dataset(path, given.file) for path in given.files]
    dataset = merged(datasets, los=[None] * len(datasets) if given.drop_los else ())
    converted = convert(dataset, out, given.out_order)
    dropped = (
        f" Dropped {n:,} with neither a path nor a position."
        if (n := converted.without_path)
        else ""
    )
    note(f"{given.out} holds {converted.rows:,} {describe(dataset.info)}.{dropped}")
    if dataset.unread:
        note(f"Not carried over: {', '.join(dataset.unread)}.")
