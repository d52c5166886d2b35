"""Learn wireless channels: generate a site's from a few hundred, or predict CSI."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jchgen.base.errors import UserError

if TYPE_CHECKING:
    from jchgen.forecast.model import ForecastModel
    from jchgen.site.model import SiteModel

__all__ = ["UserError", "load"]


def load(run: str | Path) -> SiteModel | ForecastModel:
    """The model in a run folder, at its latest checkpoint; or the predictor "pretrained"."""
    # Late, so that `jchgen --help` does not load JAX.
    from jchgen.forecast.model import TASK, ForecastModel
    from jchgen.site.model import SiteModel
    from jchgen.training.run_folder import locate, read_header

    folder = locate(run)
    return (ForecastModel if read_header(folder).task == TASK else SiteModel).load(folder)
