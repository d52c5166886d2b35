"""`jchgen train`."""

import runpy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import tyro

from jchgen.base.console import note
from jchgen.base.errors import UserError, reading
from jchgen.cli.parsing import parse, peek
from jchgen.data.sources import BUILT_IN_SITE, open_dataset
from jchgen.site.config import SiteConfig

SHIPPED_CONFIGS = Path(__file__).parents[1] / "configs"
DEFAULT_CONFIG = "site_fast"


@dataclass(frozen=True)
class Arguments:
    """Learn a site's channels. Run it again to resume. Every field of the config is a flag.

    Example: jchgen train --data site.npz --train-size 200 --workdir runs/site
    """

    settings: Annotated[SiteConfig, tyro.conf.arg(name="")]
    config: str = DEFAULT_CONFIG
    """site_fast, cfmm, cddim, or a Python file that defines `config`. It sets the defaults."""
    data: Path | None = None
    """A dataset folder or an .npz file. None: the built-in site."""
    workdir: Path | None = None
    """The run folder. None: runs/CONFIG."""


def run(arguments: list[str]) -> None:
    name = peek("--config", arguments) or DEFAULT_CONFIG
    defaults = load_config(name)
    if peek("--epochs", arguments):  # or the config's steps would override the flag
        defaults = replace(defaults, steps=None)
    given = parse("train", Arguments, arguments, Arguments(defaults, name))
    dataset = open_dataset(given.data or BUILT_IN_SITE)
    workdir = given.workdir or Path("runs", Path(name).stem)

    from jchgen.site.training import train

    train(given.settings, dataset, workdir)
    note(f"The model is in {workdir}.")


def load_config(name: str) -> SiteConfig:
    shipped = {path.stem: path for path in SHIPPED_CONFIGS.glob("*.py")}
    path = shipped.get(name, Path(name))
    if path.suffix != ".py" or not path.is_file():
        raise UserError(
            f"--config {name}: no such .py file, and none of {', '.join(sorted(shipped))}."
        )
    with reading(path, "a config"):
        config = runpy.run_path(str(path)).get("config")
    if not isinstance(config, SiteConfig):
        raise UserError(f"{path} must define `config`, as the files in configs/ do.")
    return config
