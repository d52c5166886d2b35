"""What the config of every site family is."""

from dataclasses import dataclass

from jchgen.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class SiteConfig(TrainConfig):
    task = "site"
