"""The files that a site run holds besides its config and checkpoints."""

from pathlib import Path

from pydantic import TypeAdapter

from jchgen.base.errors import reading
from jchgen.data.npz import read_arrays
from jchgen.radio.panels import Site
from jchgen.site.codec import Codec
from jchgen.site.config import SiteConfig
from jchgen.site.site_map import SiteMap
from jchgen.training.run_files import CONFIG_FILE
from jchgen.training.run_folder import Task, read_header

TASK: Task = "site"
MAP_FILE = "site_map.npz"


def read_config_and_codec(run: Path) -> tuple[SiteConfig, Codec]:
    header = read_header(run, TASK)
    with reading(run / CONFIG_FILE, "a site run's config"):
        config = TypeAdapter(SiteConfig).validate_python(header.config)
        site = TypeAdapter(Site).validate_python(header.data["site"])
    site_map = SiteMap(**read_arrays(run / MAP_FILE, SiteMap._fields))
    return config, Codec(site, site_map, config.representation)
