"""What a family of site models must do, and what each has: the site and the map of its users."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import chex
import jax
import numpy as np
from jaxtyping import Array, Complex, Float, Key
from pydantic import TypeAdapter

from jchgen.data.arrays import open_arrays
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Feed, Index, NoFeed
from jchgen.data.split import Rows
from jchgen.inference.batching import draw_key
from jchgen.inference.family import Batch, Family
from jchgen.radio.antenna_order import to_order
from jchgen.radio.panels import Site
from jchgen.radio.subcarriers import Subcarriers
from jchgen.site.site_map import SiteMap
from jchgen.training.run_folder import write_arrays
from jchgen.training.step import Objective

MAP_FILE = "site_map.npz"
SHARED_ROW = 2**32 - 1  # no channel has this number

Channels = Complex[Array, "batch ue bs *subcarriers"]
Local = Float[Array, "batch 3"]
"""Metres from the site map's origin."""


class Settings(NamedTuple):
    steps: int | None
    antenna_order: str
    consistent: bool = False
    """Whether all rows of a draw are in one world. This and what follows is for twins."""
    subcarriers_hz: Subcarriers | None = None
    """None: those of the site, if it has any."""
    output: Literal["channels", "paths", "best guess"] = "channels"
    frames: int | None = None
    """If a row is a track, its points."""
    served: bool = False
    """Whether every user is known to have a signal, so that no draw is zeros."""


@dataclass(frozen=True, eq=False, repr=False)
class SiteFamily(Family):
    wideband: ClassVar[bool] = False
    """Whether it learns all subcarriers. If not, it is given one, and a site without them."""
    is_twin: ClassVar[bool] = False
    """Whether its `sample` serves all of `Settings`."""
    learns_outage: ClassVar[bool] = False
    """Whether users of zeros teach it where there is no signal."""

    site: Site
    site_map: SiteMap
    tables: Any = ()
    """Arrays of a family's own, which its `fit`, `write` and `read` then add."""

    @classmethod
    def fit(cls, config: Any, index: Index, rows: Rows) -> Self:
        """What the training `rows` settle before any gradient. It writes nothing."""
        site = index.dataset.info
        return cls(config, site, SiteMap.fit(site, map(index.read, index.by_block(rows))))

    def write(self, run: Path) -> None:
        """After a family's own files: a run that has the map has them all."""
        arrays = self.site_map._asdict()
        write_arrays(run / MAP_FILE, {name: x for name, x in arrays.items() if x is not None})

    @classmethod
    def read(cls, config: Any, data: dict[str, Any], run: Path) -> Self:
        site = TypeAdapter(Site).validate_python(data["site"])
        absent = SiteMap._field_defaults.keys() - open_arrays(run / MAP_FILE)
        names = [name for name in SiteMap._fields if name not in absent]
        return cls(config, site, SiteMap(**read_arrays(run / MAP_FILE, names)))

    @property
    def fitted(self) -> Any:
        return self.tables, self.site_map

    @property
    @abstractmethod
    def activations(self) -> int:
        """Values per channel in the widest layer."""

    @property
    def measured_hz(self) -> Float[np.ndarray, " subcarriers"] | None:
        """The subcarriers from which it knows delays, if it does."""
        return None

    @property
    def has_outage(self) -> bool:
        return False

    def values_per_row(self, settings: Settings) -> int:
        """`activations`, for any settings."""
        entries = math.prod(self.site.narrowband.channel_shape) * len(settings.subcarriers_hz or ())
        return max(self.activations, 2 * entries)

    @abstractmethod
    def objective(self, index: Index, rows: Rows) -> tuple[Objective, Feed | NoFeed, int]:
        """The objective on the training `rows`, its feed, and the examples in a pass."""

    @abstractmethod
    def channels(
        self, weights: Any, keys: Key[Array, " batch"], local: Local, steps: Any
    ) -> Channels:
        """One for each key, at the data's scale and in our antenna order."""

    def sample(
        self, weights: Any, keys: Key[Array, " batch"], local: Local, settings: Settings
    ) -> Any:
        channels = self.channels(weights, keys, local, settings.steps)
        chex.assert_shape(channels, (len(local), *self.site.channel_shape))
        return to_order(self.site, channels, settings.antenna_order)

    def outputs(self, weights: Any, seed: Array, batch: Batch, settings: Settings) -> Any:
        rows = 0 * batch.row + np.uint32(SHARED_ROW) if settings.consistent else batch.row
        keys = jax.vmap(draw_key, (None, 0, 0))(seed, rows, batch.draw)
        if not (frames := settings.frames):
            return self.sample(weights, keys, batch.inputs, settings)
        points = self.sample(weights, keys.repeat(frames), batch.inputs.reshape(-1, 3), settings)
        return points.reshape(len(keys), frames, math.prod(points.shape[1:3]), -1)
