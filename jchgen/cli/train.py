"""`jchgen train`."""

import runpy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import tyro

from jchgen.base.console import note
from jchgen.base.errors import UserError, reading
from jchgen.cli.parsing import parse, peek
from jchgen.data.dataset import Timing
from jchgen.data.sources import BUILT_IN_SITE, open_dataset
from jchgen.forecast.config import ForecastConfig
from jchgen.site.config import SiteConfig

SHIPPED_CONFIGS = Path(__file__).parents[1] / "configs"

Config = TypeVar("Config", bound=SiteConfig | ForecastConfig)


@dataclass(frozen=True)
class Arguments(Generic[Config]):
    """Learn a site's channels, or to predict CSI. Run it again to resume.

    Every field of the config is a flag: `jchgen train --config NAME --help` lists that config's.

    Example: jchgen train --data site.npz --train-size 200 --workdir runs/site
    """

    settings: Annotated[Config, tyro.conf.arg(name="")]
    config: str
    """site_fast, cfmm, cddim, forecast_fast, forecast_meanflow, forecast_diffusion, or a Python
    file that defines `config`. Left out, it is the fast one for the kind of data."""
    data: Path | None = None
    """A dataset folder or an .npz file. None: the built-in site, or simulated sequences."""
    workdir: Path | None = None
    """The run folder. None: runs/CONFIG."""


def run(arguments: list[str]) -> None:
    data = peek("--data", arguments)
    dataset: Any = None if data is None else open_dataset(Path(data))
    forecasts = isinstance(dataset.info, Timing) if dataset else peek("--init", arguments)
    name = peek("--config", arguments) or ("forecast_fast" if forecasts else "site_fast")
    defaults = load_config(name)
    if peek("--epochs", arguments):  # or the config's steps would override the flag
        defaults = replace(defaults, steps=None)
    generic: Any = Arguments  # whose parameter is known only now
    given = parse("train", generic[type(defaults)], arguments, Arguments(defaults, name))
    workdir = given.workdir or Path("runs", Path(name).stem)

    if isinstance(given.settings, SiteConfig):
        from jchgen.site.training import train as train_site

        train_site(given.settings, dataset or open_dataset(BUILT_IN_SITE), workdir)
    else:
        from jchgen.forecast.training import train as train_forecast

        train_forecast(given.settings, dataset, workdir)
    note(f"The model is in {workdir}.")


def load_config(name: str) -> SiteConfig | ForecastConfig:
    shipped = {path.stem: path for path in SHIPPED_CONFIGS.glob("*.py")}
    path = shipped.get(name, Path(name))
    if path.suffix != ".py" or not path.is_file():
        raise UserError(
            f"--config {name}: no such .py file, and none of {', '.join(sorted(shipped))}."
        )
    with reading(path, "a config"):
        config = runpy.run_path(str(path)).get("config")
    if not isinstance(config, SiteConfig | ForecastConfig):
        raise UserError(f"{path} must define `config`, as the files in configs/ do.")
    return config
