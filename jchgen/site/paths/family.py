"""The path model as a family of site models."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from jaxtyping import Array, Key, PRNGKeyArray

from jchgen.data.pipeline import Feed, Index
from jchgen.data.split import Rows
from jchgen.site.family import Channels, Local, SiteFamily
from jchgen.site.paths import generator, training
from jchgen.site.paths.config import PathConfig
from jchgen.site.paths.generator import Atlas
from jchgen.training.step import Objective, Variables


class PathFamily(SiteFamily):
    config: PathConfig
    tables: Atlas

    @classmethod
    def fit(cls, config: PathConfig, index: Index, rows: Rows) -> Self:
        family = super().fit(config, index, rows)
        return replace(family, tables=training.fit_atlas(config, index, rows, family.site_map))

    def write(self, run: Path) -> None:
        self.tables.write(run)
        super().write(run)

    @classmethod
    def read(cls, config: PathConfig, data: dict[str, Any], run: Path) -> Self:
        return replace(super().read(config, data, run), tables=Atlas.read(run))

    @classmethod
    def unused(cls, config: PathConfig, info: Any) -> dict[str, str]:
        unused = super().unused(config, info)
        if config.precision == "bfloat16":
            unused["precision"] = "the path model always computes in float32"
        return unused

    @property
    def activations(self) -> int:
        widest = self.config.neighbours * self.config.network.width
        return max(widest, 2 * math.prod(self.site.channel_shape))

    def initialise(self, key: PRNGKeyArray) -> Variables:
        return generator.initial_variables(self.config, key)

    def objective(self, index: Index, rows: Rows) -> tuple[Objective, Feed, int]:
        return training.objective_and_feed(self.config, index, rows, self.site_map, self.tables)

    def prepare(self, variables: Variables) -> tuple[Variables, Atlas]:
        return variables, self.tables

    def channels(
        self,
        weights: tuple[Variables, Atlas],
        keys: Key[Array, " batch"],
        local: Local,
        steps: None,
    ) -> Channels:
        return generator.channels(self.config, self.site, weights, keys, local)
