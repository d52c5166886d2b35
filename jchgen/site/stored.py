"""What a site run holds besides its checkpoints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from jaxtyping import Array, Key, PRNGKeyArray
from pydantic import TypeAdapter

from jchgen.base.errors import reading
from jchgen.data.npz import read_arrays
from jchgen.radio.panels import Site
from jchgen.site.codec import Channels, Codec, Local
from jchgen.site.config import SiteConfig
from jchgen.site.flow import FlowGenerator
from jchgen.site.paths.config import PathConfig, PathNet
from jchgen.site.paths.family import PathGenerator
from jchgen.site.paths.generator import Atlas
from jchgen.site.site_map import SiteMap
from jchgen.training.run_files import CONFIG_FILE
from jchgen.training.run_folder import read_header
from jchgen.training.step import Variables

MAP_FILE = "site_map.npz"


class Generator(Protocol):
    name: str
    steps: int
    """Network evaluations per channel, unless sampling asks for another number."""
    activations: int
    """Values per channel in the widest layer."""
    tables: Any
    """The arrays besides the weights that its channels depend on."""

    def initialise(self, key: PRNGKeyArray) -> Variables: ...

    def prepare(self, variables: Variables) -> Any:
        """The `weights` that `channels` takes."""

    def channels(
        self, weights: Any, keys: Key[Array, " batch"], local: Local, steps: int
    ) -> Channels: ...


@dataclass(frozen=True)
class Blueprint:
    """A model but for its weights."""

    config: SiteConfig | PathConfig
    site: Site
    site_map: SiteMap
    generator: Generator

    @classmethod
    def read(cls, run: Path) -> "Blueprint":
        header = read_header(run, SiteConfig.task)
        with reading(run / CONFIG_FILE, "a site run's config"):
            kind: Any = (
                PathConfig if header.config["network"]["kind"] == PathNet.kind else SiteConfig
            )
            config = TypeAdapter(kind).validate_python(header.config)
            site = TypeAdapter(Site).validate_python(header.data["site"])
        site_map = SiteMap(**read_arrays(run / MAP_FILE, SiteMap._fields))
        if kind is PathConfig:
            return cls(config, site, site_map, PathGenerator(config, site, Atlas.read(run)))
        codec = Codec(site, site_map, config.representation)
        return cls(config, site, site_map, FlowGenerator(config, codec))
