"""Learn wireless channels: generate a site's from a few hundred, or predict CSI.

Imports are late throughout, so that `jchgen --help` does not load JAX.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jchgen.base.errors import UserError
from jchgen.base.version import VERSION

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from jchgen.base.bootstrap import Scores
    from jchgen.data.dataset import Dataset
    from jchgen.forecast.model import ForecastModel
    from jchgen.report.evaluating import GroupBy
    from jchgen.report.page import Report
    from jchgen.site.model import SiteModel

__all__ = [
    "UserError",
    "baselines",
    "compare",
    "evaluate",
    "fit",
    "from_arrays",
    "load",
    "read",
    "save",
]
__version__ = VERSION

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
    """A dataset folder, a file, or the site "built-in". `flags` are those of `jchgen convert`."""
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
    from jchgen.base.settings import require_known
    from jchgen.data.dataset import Timing

    defaults = tasks.load_config(config or tasks.default_config(isinstance(dataset.info, Timing)))
    require_known(defaults, settings)
    length: dict[str, Any] = {"steps": None} if "epochs" in settings else {}
    tasks.train(replace(defaults, **length | settings), dataset, Path(workdir), defaults)
    return load(workdir)


def evaluate(truth: Dataset[Any] | str | Path, draws: Any, *, snr_db: float = 20.0) -> Scores:
    """Each score of any method's `draws` by its name, with 95% intervals in `.intervals`.

    `draws` is an array, a dataset or a path, with a row for each of `truth`'s: channels
    [N, draws, ue, bs, ...] or forecasts [N, draws, frames, antennas, subcarriers]. The axis of
    draws may be missing. `snr_db` is that at which a forecast's precoder is rated.
    """
    from jchgen.importers.generated import Generated
    from jchgen.report.evaluating import scores_of

    return scores_of(_dataset(truth), Generated.of(draws, "The draws"), snr_db)


def compare(
    truth: Dataset[Any] | str | Path,
    methods: Mapping[str, Any],
    *,
    train: Dataset[Any] | str | Path | None = None,
    group_by: GroupBy = (),
    snr_db: float | None = None,
    seed: int = 0,
) -> Report:
    """The verdict, tables and figures of `jchgen evaluate`, for each label's draws.

    A site's baselines copy from `train`. A forecast's get the histories at `snr_db`.
    """
    from jchgen.importers.generated import Generated
    from jchgen.report.evaluating import Contest, task_of
    from jchgen.training.scoring import Name

    if not methods:
        raise UserError("Give at least one method, as in {'Mine': draws}.")
    task = task_of(truth := _dataset(truth))
    generated = [(Name.plain(label), Generated.of(x, label)) for label, x in methods.items()]
    settings: dict[str, Any] = {"draws": None, "steps": [], "seed": seed}
    if task == "forecast":
        settings["snrs_db"] = None if snr_db is None else [snr_db]
    keys = [group_by] if isinstance(group_by, str) else group_by
    learned = None if train is None else _dataset(train)
    return Contest(task, truth, [], generated, learned, keys).report(settings)


def baselines(
    data: Dataset[Any] | str | Path,
    positions: ArrayLike | None = None,
    *,
    horizon: int = 10,
    draws: int = 16,
    seed: int = 0,
) -> dict[str, Any]:
    """Each simple baseline's output by its name.

    From a site's training users, channels at `positions`. From histories, `horizon` frames.
    """
    from jchgen.report.evaluating import baseline_outputs

    return baseline_outputs(_dataset(data), positions, horizon, draws, seed)


def _dataset(given: Dataset[Any] | str | Path) -> Dataset[Any]:
    from jchgen.data.dataset import Dataset

    if not isinstance(given, Dataset | str | Path):
        raise UserError("The data must be a dataset or a path. jchgen.from_arrays makes a dataset.")
    return given if isinstance(given, Dataset) else read(given)
