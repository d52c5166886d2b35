"""Learn a site's wireless channels from a few hundred samples, and generate millions."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jchgen.base.errors import UserError

if TYPE_CHECKING:
    from jchgen.site.model import SiteModel

__all__ = ["UserError", "load"]


def load(run: str | Path) -> SiteModel:
    """The model in a run folder, at its latest checkpoint."""
    from jchgen.site.model import SiteModel  # late, so that `jchgen --help` does not load JAX

    return SiteModel.load(Path(run))
