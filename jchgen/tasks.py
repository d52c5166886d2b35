"""Configs by name, and the training that suits each."""

import importlib
import runpy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jchgen.base.errors import UserError, reading
from jchgen.training.config import TrainConfig

if TYPE_CHECKING:
    from jchgen.data.dataset import Dataset

SHIPPED_CONFIGS = Path(__file__).parent / "configs"


def default_config(forecasts: bool) -> str:
    return "forecast_fast" if forecasts else "site_fast"


def load_config(name: str) -> TrainConfig:
    shipped = {path.stem: path for path in SHIPPED_CONFIGS.glob("*.py")}
    path = shipped.get(name, Path(name))
    if path.suffix != ".py" or not path.is_file():
        raise UserError(
            f"--config {name}: no such .py file, and none of {', '.join(sorted(shipped))}."
        )
    with reading(path, "a config"):
        config = runpy.run_path(str(path)).get("config")
    if not (isinstance(config, TrainConfig) and hasattr(config, "task")):
        raise UserError(f"{path} must define `config`, as the files in configs/ do.")
    return config


def train(config: TrainConfig, dataset: "Dataset[Any] | None", run: Path) -> None:
    """Without a dataset: on the built-in site, or on simulated sequences."""
    importlib.import_module(f"jchgen.{config.task}.training").train(config, dataset, run)
