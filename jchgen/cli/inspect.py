"""`jchgen inspect`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from jchgen.base import files
from jchgen.base.console import note
from jchgen.base.errors import UserError
from jchgen.cli.parsing import Flat, parse
from jchgen.importers.flags import FileFlags

PICTURE_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Arguments:
    """Print what a dataset, a file or a run holds, and draw it.

    Example: jchgen inspect site.npz --out site.png
    """

    path: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DATA|RUN")]
    """A dataset folder; an .npz, .npy, .mat or HDF5 file; a run folder; or `pretrained`."""
    file: Flat[FileFlags]
    """How to read a file, where it does not say."""
    out: Path | None = None
    """The picture: .png, .pdf or .svg. None: NAME.png in this folder, unless it exists."""
    overwrite: bool = False
    """Replace an existing picture."""


def run(arguments: list[str]) -> None:
    given = parse("inspect", Arguments, arguments)
    out = given.out or Path(f"{given.path.resolve().name}.png")
    if out.suffix.lower() not in PICTURE_SUFFIXES:
        raise UserError(f"--out {out}: the picture is one of {', '.join(PICTURE_SUFFIXES)}.")
    if given.out:
        files.refuse_overwrite(out, unless=given.overwrite)

    from jchgen.report.inspection import inspect

    facts, figure = inspect(given.path, given.file)
    width = max(map(len, facts))
    print("\n".join(f"{name:<{width}}  {fact}" for name, fact in facts.items()))
    if out.exists() and not given.overwrite:
        note(f"No picture: {out} exists. Choose another --out, or pass --overwrite.")
        return
    with files.atomic(out) as partial:
        figure.savefig(partial, format=out.suffix[1:].lower(), dpi=110)
    note(f"Wrote {out}.")
