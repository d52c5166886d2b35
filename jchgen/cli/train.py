"""`jchgen train`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jchgen.base.console import note
from jchgen.cli.hosts import Hosts
from jchgen.cli.parsing import Flat, parse, peek, peek_all
from jchgen.importers.flags import FileFlags
from jchgen.tasks import default_config, load_config, train
from jchgen.training.config import TrainConfig


@dataclass(frozen=True)
class Arguments[Config: TrainConfig]:
    """Learn a site's channels, or to predict CSI. Run it again to resume.

    Every field of the config is a flag: `jchgen train --config NAME --help` lists that config's.

    Example: jchgen train --data site.npz --train-size 200 --workdir runs/site
    """

    settings: Flat[Config]
    config: str
    """site_fast, site_meanflow, cfmm, cddim, forecast_fast, forecast_wiener, forecast_meanflow,
    forecast_diffusion, or a Python file that defines `config`. Left out, it is the fast one for
    the kind of data."""
    file: Flat[FileFlags]
    """How to read --data, where the file does not say."""
    hosts: Flat[Hosts]
    data: Path | None = None
    """A dataset folder or an array file. None: the built-in site, or simulated sequences."""
    workdir: Path | None = None
    """The run folder. None: runs/CONFIG."""


def run(arguments: list[str]) -> None:
    data, name, init = (peek(flag, arguments) for flag in ("--data", "--config", "--init"))
    named = load_config(name) if name else None
    forecasts = named.task == "forecast" if named else init is not None
    flags, dataset = FileFlags(), None
    if data or not {"-h", "--help"} & set(arguments):  # what follows is slow to import
        from jchgen.data.dataset import Timing
        from jchgen.importers.opening import open_if_given

        flags = peek_all(FileFlags, arguments)
        dataset = open_if_given(Path(data) if data else None, flags, Timing if forecasts else None)
        forecasts = isinstance(dataset.info, Timing) if dataset else forecasts
    name = name or default_config(forecasts)
    defaults = named or load_config(name)
    if peek("--epochs", arguments):  # or the config's steps would override the flag
        defaults = replace(defaults, steps=None)
    generic: Any = Arguments  # whose parameter is known only now
    given = parse(
        "train", generic[type(defaults)], arguments, Arguments(defaults, name, flags, Hosts())
    )
    given.hosts.join()
    workdir = given.workdir or Path("runs", Path(name).stem)
    train(given.settings, dataset, workdir, defaults)
    note(f"The model is in {workdir}.")
