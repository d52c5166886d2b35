"""`jchgen export cdl`."""

from dataclasses import dataclass
from pathlib import Path

from jchgen.base.console import note
from jchgen.cli.parsing import Flat, parse
from jchgen.simulate.sequence_export import SequenceExport, export_sequences


@dataclass(frozen=True)
class Arguments:
    """Write CSI sequences from Sionna's 3GPP models to a dataset folder. Run it again to resume.

    Example: jchgen export cdl --models A C --count 500 --out cdl
    """

    out: Path
    """The dataset folder to write."""
    settings: Flat[SequenceExport]


def run(arguments: list[str]) -> None:
    given = parse("export cdl", Arguments, arguments)
    note(f"{given.out} holds {export_sequences(given.settings, given.out)} sequences.")
