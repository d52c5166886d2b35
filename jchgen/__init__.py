"""Learn wireless channels: generate a site's from a few hundred, or predict CSI.

Imports are late throughout, so that `jchgen --help` does not load JAX.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jchgen.base.errors import UserError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from jchgen.data.dataset import Dataset
    from jchgen.forecast.model import ForecastModel
    from jchgen.site.model import SiteModel

__all__ = ["UserError", "fit", "from_arrays", "load", "read", "save"]

# JAX would take three quarters of a GPU at its first use, and leave PyTorch too little.
if not any(name.endswith("_CLIENT_MEM_FRACTION") for name in os.environ):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def load(run: str | Path) -> SiteModel | ForecastModel:
    """The model in a run folder, at its latest checkpoint; or the predictor "pretrained"."""
    from jchgen.training.run_files import locate
    from jchgen.training.run_folder import read_header

    folder = locate(run)
    if read_header(folder).task == "site":
        from jchgen.site.model import SiteModel

        return SiteModel.load(folder)
    from jchgen.forecast.model import ForecastModel

    return ForecastModel.load(folder)


def read(path: str | Path, **flags: Any) -> Dataset[Any]:
    """A dataset folder or a file. `flags` are those of `jchgen convert`: bs_panel=(4, 8), ..."""
    from jchgen.importers.flags import FileFlags
    from jchgen.importers.opening import open_dataset

    return open_dataset(Path(path), FileFlags.of(flags))


def from_arrays(
    channels: ArrayLike,
    positions: ArrayLike | None = None,
    los: ArrayLike | None = None,
    times_s: ArrayLike | None = None,
    **flags: Any,
) -> Dataset[Any]:
    """A site from channels [N, ue, bs] and positions; without positions, CSI sequences.

    `times_s` [N, frames] are those of sequences whose frames are uneven.
    `flags` are those of `jchgen convert`, such as bs_panel=(4, 8), antenna_order="sionna". With
    `subcarriers_hz` or `subcarrier_spacing_hz`, a site's channels are [N, ue, bs, subcarriers].
    """
    from jchgen.importers.flags import FileFlags
    from jchgen.importers.opening import dataset_of_arrays

    return dataset_of_arrays(channels, positions, los, times_s, FileFlags.of(flags))


def save(
    dataset: Dataset[Any], out: str | Path, *, out_order: str | None = None, overwrite: bool = False
) -> None:
    """Write an .npz file, a .mat file or a dataset folder, as `jchgen convert` does."""
    from jchgen.data.conversion import convert
    from jchgen.data.outputs import Output

    convert(dataset, Output(Path(out), overwrite), out_order)


def fit(
    dataset: Dataset[Any], workdir: str | Path, config: str | None = None, **settings: Any
) -> SiteModel | ForecastModel:
    """Train or resume, as `jchgen train` does. `settings` replace the config's fields."""
    from jchgen import tasks
    from jchgen.data.dataset import Timing

    defaults = tasks.load_config(config or tasks.default_config(isinstance(dataset.info, Timing)))
    length: dict[str, Any] = {"steps": None} if "epochs" in settings else {}
    tasks.train(replace(defaults, **length | settings), dataset, Path(workdir), defaults)
    return load(workdir)
