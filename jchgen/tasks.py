"""Configs by name, and the training that suits each."""

import runpy
from pathlib import Path
from typing import Any

from jchgen.base.errors import UserError, reading
from jchgen.data.dataset import Dataset
from jchgen.data.sources import BUILT_IN_SITE, open_dataset
from jchgen.forecast.config import ForecastConfig
from jchgen.site.config import SiteConfig
from jchgen.site.paths.config import PathConfig

AnyConfig = SiteConfig | PathConfig | ForecastConfig

SHIPPED_CONFIGS = Path(__file__).parent / "configs"


def default_config(forecasts: bool) -> str:
    return "forecast_fast" if forecasts else "site_fast"


def load_config(name: str) -> AnyConfig:
    shipped = {path.stem: path for path in SHIPPED_CONFIGS.glob("*.py")}
    path = shipped.get(name, Path(name))
    if path.suffix != ".py" or not path.is_file():
        raise UserError(
            f"--config {name}: no such .py file, and none of {', '.join(sorted(shipped))}."
        )
    with reading(path, "a config"):
        config = runpy.run_path(str(path)).get("config")
    if not isinstance(config, AnyConfig):
        raise UserError(f"{path} must define `config`, as the files in configs/ do.")
    return config


def train(config: AnyConfig, dataset: Dataset[Any] | None, run: Path) -> None:
    """Without a dataset: on the built-in site, or on simulated sequences."""
    if isinstance(config, SiteConfig | PathConfig):
        from jchgen.site.training import train as train_site

        train_site(config, dataset or open_dataset(BUILT_IN_SITE), run)
    else:
        from jchgen.forecast.training import train as train_forecast

        train_forecast(config, dataset, run)
