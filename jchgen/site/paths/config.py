"""The settings of a run of the path model. Without JAX, so that `train --help` is quick."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Le
from tyro.conf import Suppress

from jchgen.base.settings import Count
from jchgen.site.config import SiteConfig


@dataclass(frozen=True)
class PathNet:
    width: Count = 32
    """Features per layer."""


@dataclass(frozen=True, kw_only=True)
class PathConfig(SiteConfig):
    kind: Suppress[Literal["paths"]] = "paths"
    network: PathNet = field(default_factory=PathNet)
    paths: Annotated[int, Ge(1), Le(64)] = 8
    """Plane waves that each training channel is split into. The rest of it is kept whole."""
    neighbours: Annotated[int, Ge(2), Le(64)] = 12
    """Training users that a position chooses from."""
    prior: bool = True
    """Start from the shipped weights, which other sites taught. They have the default width."""
