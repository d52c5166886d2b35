"""The twin as a family of site models."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, get_type_hints

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, PRNGKeyArray

from jchgen.base.console import note
from jchgen.data.arrays import open_arrays
from jchgen.data.narrowband import mid_band
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Feed, Index, NoFeed
from jchgen.data.split import Rows
from jchgen.inference.batching import full_batch, in_batches, window
from jchgen.radio.antenna_order import to_order
from jchgen.radio.panels import OUR_ORDER
from jchgen.radio.paths import Paths, response
from jchgen.site.family import Channels, Local, Settings, SiteFamily
from jchgen.site.twin import gain, narrowband, world
from jchgen.site.twin.atlas import Users
from jchgen.site.twin.config import TwinConfig
from jchgen.site.twin.gain import Gain
from jchgen.site.twin.narrowband import Atlas
from jchgen.site.twin.wideband import WidebandAtlas
from jchgen.training.run_folder import write_arrays
from jchgen.training.step import Objective, Variables

ATLAS_FILE = "atlas.npz"
MOST_USERS = 2**17
ATLAS_BYTES = 2**30
MOST_EXAMPLES, EXAMPLE_DRAWS = 1024, 8


class Weights(NamedTuple):
    gain: dict[str, Any]
    network: Variables
    """Empty for a wideband site."""
    atlas: Atlas | WidebandAtlas
    places: world.Places


class TwinFamily(SiteFamily):
    wideband = is_twin = True

    config: TwinConfig
    tables: Atlas | WidebandAtlas

    @classmethod
    def fit(cls, config: TwinConfig, index: Index, rows: Rows) -> Self:
        family, most = (
            super().fit(config, index, rows),
            min(MOST_USERS, ATLAS_BYTES // index.row_bytes),
        )
        if len(rows) > most:
            note(f"The model keeps the paths of a random {most:,} of {len(rows):,} samples.")
        site, origin, samples = family.site, family.site_map.origin, index.load(rows[:most])
        places, channels = family.site_map.to_local(samples["positions"]), samples["channels"]
        bs_place = None if site.bs_position is None else np.array(site.bs_position) - origin
        if site.subcarriers_hz and channels.any(axis=(0, 1, 2)).sum() > 1:
            return replace(
                family, tables=WidebandAtlas.fit(site, bs_place, places, channels, config.paths)
            )
        channels = mid_band(site, channels)
        atlas = Atlas.fit(
            site.narrowband, bs_place, places, channels, config.paths, config.neighbours
        )
        return replace(family, tables=atlas)

    def write(self, run: Path) -> None:
        arrays = jax.tree.leaves_with_path(self.tables)
        write_arrays(run / ATLAS_FILE, {_name(path): x for path, x in arrays})
        super().write(run)

    @classmethod
    def read(cls, config: TwinConfig, data: dict[str, Any], run: Path) -> Self:
        kind = WidebandAtlas if "measured_hz" in open_arrays(run / ATLAS_FILE) else Atlas
        paths, layout = jax.tree.flatten_with_path(_layout(kind))
        arrays = read_arrays(run / ATLAS_FILE, [_name(path) for path, _ in paths])
        return replace(
            super().read(config, data, run), tables=jax.tree.unflatten(layout, arrays.values())
        )

    @classmethod
    def unused(cls, config: Any, info: Any) -> dict[str, str]:
        unused = super().unused(config, info)
        if config.precision == "bfloat16":
            unused["precision"] = "the twin always computes in float32"
        return unused

    @property
    def measured_hz(self) -> np.ndarray | None:
        return self.tables.measured_hz if isinstance(self.tables, WidebandAtlas) else None

    @property
    def activations(self) -> int:
        widest = self.config.neighbours * narrowband.WIDTH
        return max(widest, 2 * math.prod(self.site.channel_shape))

    def values_per_row(self, settings: Settings) -> int:
        values = super().values_per_row(settings)
        if settings.consistent or settings.frames or self.measured_hz is not None:
            values = max(values, len(self.site_map.places), 2**12)  # for the exact search
        return values * (16 if settings.output == "best guess" and self.measured_hz is None else 1)

    def initialise(self, key: PRNGKeyArray) -> Variables:
        variables = {"params": jax.tree.map(jnp.float32, gain.FIRST_GUESS)}
        if isinstance(self.tables, Atlas):
            variables["network"] = narrowband.widened(narrowband.shipped())["params"]
        return variables

    def objective(self, index: Index, rows: Rows) -> tuple[Objective, Feed | NoFeed, int]:
        """Only the gain's spread is left to learn."""
        weights = jax.device_put(self.prepare(self.initialise(jax.random.key(0))))
        users = self._users
        chosen = np.random.default_rng(0).permutation(len(users.place))[:MOST_EXAMPLES]
        local = users.place[chosen].repeat(EXAMPLE_DRAWS, axis=0)

        @jax.jit
        def from_others(weights: Weights, start: int, local: Local) -> Gain:
            worlds = jax.random.split(jax.random.key(start), len(local))
            return self._draw(weights, worlds, local, exact=True, skip=1)[2]

        drawn = in_batches(
            lambda start, size: from_others(weights, start, window(local, start, size)),
            len(local),
            min(full_batch(self.values_per_row(Settings(None, OUR_ORDER, consistent=True))), 256),
        )
        drawn = jax.tree.map(lambda x: x.reshape(-1, EXAMPLE_DRAWS), drawn)
        loss = partial(gain.loss, drawn, users.gain_db[chosen])
        return Objective(self.initialise, loss), NoFeed(self.config.batch_size), len(chosen)

    def prepare(self, variables: Variables) -> Weights:
        network = {"params": variables["network"]} if "network" in variables else {}
        return self._with_atlas(variables["params"], network)

    def _with_atlas(self, gain: dict[str, Any], network: Variables) -> Weights:
        return Weights(gain, network, self.tables, world.Places.of(self._users.place))

    @property
    def _users(self) -> Users | WidebandAtlas:
        return self.tables.users if isinstance(self.tables, Atlas) else self.tables

    def channels(
        self, weights: Weights, keys: Key[Array, " batch"], local: Local, steps: None
    ) -> Channels:
        return self.sample(weights, keys, local, Settings(None, OUR_ORDER))

    def sample(
        self, weights: Weights, keys: Key[Array, " batch"], local: Local, settings: Settings
    ) -> Any:
        """Channels or `Paths`. Each key is a world."""
        if settings.output == "best guess":
            paths, channels, gain_db = self._best_guess(weights, local)
        else:
            exact = settings.consistent or settings.frames is not None
            paths, channels, gain = self._draw(weights, keys, local, exact)
            gain_db = gain.drawn_db(weights.gain)
        scale = 10 ** (gain_db[:, None, None] / 20)
        site = replace(
            self.site, subcarriers_hz=settings.subcarriers_hz or self.site.subcarriers_hz
        )
        if paths is not None:
            paths = paths._replace(gains=paths.gains * scale[..., None])
            if settings.output == "paths":
                return paths
        if channels is None:
            assert paths is not None
            channels = response(paths, site.panels, np.array(site.subcarriers_hz))
        else:
            channels *= scale
            if site.subcarriers_hz:
                channels = channels[..., None].repeat(len(site.subcarriers_hz), axis=-1)
        return to_order(site, channels, settings.antenna_order)

    def _best_guess(
        self, weights: Weights, local: Local
    ) -> tuple[Paths | None, Channels | None, Float[Array, " batch"]]:
        if isinstance(atlas := weights.atlas, Atlas):
            return None, *atlas.best_guess(self.site.narrowband, weights.network, local)
        worlds = jnp.broadcast_to(jax.random.key(0), len(local))
        near = world.near(weights.places, worlds, local, self.config.neighbours, 0)
        paths, gain_db = atlas.best_guess(self.site, near, local)
        return paths, None, gain_db

    def _draw(
        self,
        weights: Weights,
        worlds: Key[Array, " batch"],
        local: Local,
        exact: bool,
        skip: int = 0,
    ) -> tuple[Paths, Channels | None, Gain]:
        """At unit mean power. A narrowband channel has a rest besides its paths."""
        site, atlas = self.site, weights.atlas
        if isinstance(atlas, Atlas) and not exact:
            return atlas.draw_alone(site.narrowband, weights.network, worlds, local)
        near = world.near(weights.places, worlds, local, self.config.neighbours, skip)
        if isinstance(atlas, Atlas):
            return atlas.draw(site.narrowband, weights.network, near, local)
        paths, gain = atlas.draw(site, near, local)
        return paths, None, gain


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _layout(kind: Any) -> Any:
    """A named tuple of that class, and of those within it, with 0 for each array."""
    return kind(*map(_layout, get_type_hints(kind).values())) if hasattr(kind, "_fields") else 0
