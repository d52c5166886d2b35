"""Configs by name, and the training that suits each."""

import importlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jchgen.base.errors import UserError, reading
from jchgen.base.settings import as_json, checked, flag
from jchgen.families import family_of
from jchgen.training.config import TrainConfig
from jchgen.training.run_files import CONFIG_FILE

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
    # A listed module, or the classes that it defines would have no source to take flags from.
    module = ModuleType(f"jchgen_config_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    with reading(path, "a config"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    config = vars(module).get("config")
    if not (isinstance(config, TrainConfig) and hasattr(config, "task")):
        raise UserError(f"{path} must define `config`, as the files in configs/ do.")
    return config


def train(
    config: TrainConfig,
    dataset: "Dataset[Any] | None",
    run: Path,
    defaults: TrainConfig | None = None,
) -> None:
    """Without a dataset: on the built-in site, or on simulated sequences.

    What `config` changes in `defaults` is the user's flags. One that would do nothing is refused,
    unless the run has begun, and so can only go on with the flags that it had.
    """
    if defaults and not (run / CONFIG_FILE).exists():
        config = checked(config)
        unused = family_of(config.kind).unused(config, dataset and dataset.info)
        for name in _changed(as_json(defaults), as_json(config)):
            if reason := unused.get(name) or unused.get(name.partition(".")[0]):
                raise UserError(f"{flag(name)} does not apply: {reason}. Leave it out.")
    if defaults and config.kind == "twin" and (run / CONFIG_FILE).exists():
        config = _as_begun(config, defaults, run)
    importlib.import_module(f"jchgen.{config.task}.training").train(config, dataset, run)


def _as_begun(config: TrainConfig, defaults: TrainConfig, run: Path) -> TrainConfig:
    """Up to 0.4.0, `site_fast` was of the kind `paths`. Its runs go on as that, with the flags."""
    from jchgen.inference.model import read_family
    from jchgen.training.run_folder import read_header

    if read_header(run).config["kind"] != "paths":
        return config
    flags = {name: x for name, x in vars(config).items() if x != getattr(defaults, name)}
    begun: TrainConfig = read_family(run, "site").config
    return replace(begun, **flags)


def _changed(defaults: dict[str, Any], given: dict[str, Any]) -> Iterator[str]:
    for name, value in given.items():
        if isinstance(value, dict):
            yield from (f"{name}.{part}" for part in _changed(defaults[name], value))
        elif value != defaults.get(name):
            yield name
