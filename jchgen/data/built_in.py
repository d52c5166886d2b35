"""The built-in site: 2,500 users' channels at the carrier, and the paths of the first 1,200."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.data.dataset import Columns, Dataset, LazyBlocks, concatenate, cut, row_count, take
from jchgen.data.records import read_records
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, response
from jchgen.radio.subcarriers import Subcarriers, even_grid

NAME = "built-in"
BUILT_IN_SITE = Path(__file__).parent / "built_in_site"
PATHS_FILE = BUILT_IN_SITE / "paths.npz"
SUBCARRIERS_HZ = even_grid(32, 720e3)
USERS_PER_BLOCK = 100
KEPT_BITS = 16


def narrowband_site() -> Dataset[Site]:
    return read_records(BUILT_IN_SITE)


def wideband_site(subcarriers_hz: Subcarriers = SUBCARRIERS_HZ, **panels: Any) -> Dataset[Site]:
    narrowband = narrowband_site()
    site = replace(narrowband.info, subcarriers_hz=subcarriers_hz, **panels)
    with np.load(PATHS_FILE) as file:
        paths = dict(file)
    users = take(concatenate(narrowband.blocks), np.s_[: row_count(paths)])
    blocks = zip(cut(users, USERS_PER_BLOCK), cut(paths, USERS_PER_BLOCK), strict=True)
    return Dataset(NAME, site, LazyBlocks([partial(_block, site, *each) for each in blocks]))


def _block(site: Site, users: Columns, stored: Columns) -> Columns:
    paths = Paths(**{name: x.astype(np.result_type(x, float)) for name, x in stored.items()})
    channels = response(paths, site.panels, np.array(site.subcarriers_hz))
    # A run knows its data by a checksum, so the last bits must not depend on the machine.
    _, exponent = np.frexp(abs(stored["gains"]).max(axis=1)[..., None])
    step = 2.0 ** (exponent - KEPT_BITS)
    return users | {"channels": (step * np.round(channels / step) + 0).astype(np.complex64)}
