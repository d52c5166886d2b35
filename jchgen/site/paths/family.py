"""The path model as a family of site models."""

import numpy as np
from jaxtyping import Array, Complex, Float, Key, PRNGKeyArray

from jchgen.radio.panels import Site
from jchgen.site.paths import generator
from jchgen.site.paths.config import PathConfig
from jchgen.site.paths.generator import Atlas, initial_variables
from jchgen.training.step import Variables


class PathGenerator:
    steps = 1

    def __init__(self, config: PathConfig, site: Site, atlas: Atlas) -> None:
        self._config, self._site = config, site
        self.atlas = self.tables = atlas
        self.name: str = config.network.kind
        self.activations = max(
            config.neighbours * config.network.width, 2 * np.prod(site.channel_shape).item()
        )

    def initialise(self, key: PRNGKeyArray) -> Variables:
        return initial_variables(self._config, key)

    def prepare(self, variables: Variables) -> tuple[Variables, Atlas]:
        return variables, self.atlas

    def channels(
        self,
        weights: tuple[Variables, Atlas],
        keys: Key[Array, " batch"],
        local: Float[Array, "batch 3"],
        steps: int,
    ) -> Complex[Array, "batch ue bs"]:
        return generator.channels(self._config, self._site, weights, keys, local)
