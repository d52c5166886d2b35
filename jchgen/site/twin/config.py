"""The settings of a run of the twin. Without JAX, so that `train --help` is quick."""

from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Ge, Le
from tyro.conf import Suppress

from jchgen.base.settings import Count
from jchgen.site.config import SiteConfig


@dataclass(frozen=True, kw_only=True)
class TwinConfig(SiteConfig):
    kind: Suppress[str] = "twin"
    paths: Annotated[int, Ge(1), Le(64)] | None = None
    """The most paths that a training channel is split into. None: 24, or 8 for one subcarrier."""
    neighbours: Annotated[int, Ge(2), Le(64)] = 12
    """Training users that a position chooses from."""


@dataclass(frozen=True)
class PathNet:
    width: Count = 32
    """Features per layer."""


@dataclass(frozen=True, kw_only=True)
class PathConfig(TwinConfig):
    kind: Suppress[str] = "paths"
    network: PathNet = field(default_factory=PathNet)
    prior: bool = True
    """Start from the shipped weights, which other sites taught. They have the default width."""
