"""The settings of a run of the path model."""

from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Ge, Le

from jchgen.nets.path_net import PathNet
from jchgen.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class PathConfig(TrainConfig):
    network: PathNet = field(default_factory=PathNet)
    paths: Annotated[int, Ge(1), Le(64)] = 8
    """Plane waves that each training channel is split into. The rest of it is kept whole."""
    neighbours: Annotated[int, Ge(2), Le(64)] = 12
    """Training users that a position chooses from."""
    prior: bool = True
    """Start from the shipped weights, which other sites taught. They have the default width."""
