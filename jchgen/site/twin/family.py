"""The twin as a family of site models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, get_type_hints

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, PRNGKeyArray

from jchgen.base.console import note
from jchgen.data.arrays import open_arrays
from jchgen.data.dataset import gain_db
from jchgen.data.narrowband import mid_band
from jchgen.data.npz import read_arrays
from jchgen.data.pipeline import Feed, Index, NoFeed
from jchgen.data.split import Rows
from jchgen.inference.batching import draw_key, full_batch, in_batches, window
from jchgen.radio.antenna_order import to_order
from jchgen.radio.noise import pooled_snapshots, without_noise
from jchgen.radio.panels import OUR_ORDER
from jchgen.radio.paths import Paths, response
from jchgen.site.family import Channels, Local, Settings, SiteFamily
from jchgen.site.twin import gain, narrowband, world
from jchgen.site.twin.atlas import Users
from jchgen.site.twin.config import TwinConfig
from jchgen.site.twin.findings import describe_levels
from jchgen.site.twin.gain import Gain
from jchgen.site.twin.geometry import Geometry, bs_place
from jchgen.site.twin.habits import Habits, best_habits, has_uneven_antennas
from jchgen.site.twin.narrowband import Atlas
from jchgen.site.twin.outage import Outage
from jchgen.site.twin.wideband import WidebandAtlas
from jchgen.training.run_folder import write_arrays
from jchgen.training.step import Objective, Variables

ATLAS_FILE, OUTAGE_FILE = "atlas.npz", "outage.npz"
MOST_USERS = 2**17
ATLAS_BYTES = 2**30
MOST_EXAMPLES, EXAMPLE_DRAWS = 1024, 32
# Sources that give the carrier's phase for this share of the power need no trial.
SURE_SOURCES = 0.2


class Weights(NamedTuple):
    gain: dict[str, Any]
    network: Variables
    """Empty for a wideband site."""
    atlas: Atlas | WidebandAtlas
    places: world.Places
    outage: Outage | None


@dataclass(frozen=True, eq=False, repr=False)
class TwinFamily(SiteFamily):
    wideband = is_twin = learns_outage = True

    config: TwinConfig
    tables: Atlas | WidebandAtlas
    outage: Outage | None = None
    clarity: Float[np.ndarray, " users"] | None = None
    """See `world.Places`."""

    @classmethod
    def fit(cls, config: TwinConfig, index: Index, rows: Rows) -> Self:
        family, most = (
            super().fit(config, index, rows),
            min(MOST_USERS, ATLAS_BYTES // index.row_bytes),
        )
        if len(rows) > most:
            note(f"The model keeps the paths of a random {most:,} of {len(rows):,} samples.")
        site, site_map, samples = family.site, family.site_map, index.load(rows[:most])
        places, channels = site_map.to_local(samples["positions"]), samples["channels"]
        geometry = Geometry(places, site_map.anchors(places), site_map.origin)
        family = replace(family, outage=Outage.fit(site_map, index, rows))
        place = np.unique(geometry.anchors, axis=0, return_inverse=True)[1]
        channels = pooled_snapshots(site, channels, place)
        tables: Atlas | WidebandAtlas
        if site.subcarriers_hz and channels.any(axis=(0, 1, 2)).sum() > 1:
            tables, noise = WidebandAtlas.fit(site, geometry, channels, config.paths)
        else:
            one, noise = without_noise(site.narrowband, mid_band(site, channels))
            tables = Atlas.fit(site.narrowband, geometry, one, config.paths, config.neighbours)
        noisy = describe_levels(noise, gain_db(channels))
        family = replace(family, tables=tables, clarity=np.float32(1 - noise) if noisy else None)
        if isinstance(tables, WidebandAtlas) and (
            tables.phase_share < SURE_SOURCES or has_uneven_antennas(site, channels)
        ):
            return family._with_best_habits(tables, channels)
        return family

    def _with_best_habits(self, atlas: WidebandAtlas, channels: np.ndarray) -> Self:
        weights, tones = (
            jax.device_put(self._with_atlas({}, {})),
            np.array(self.site.subcarriers_hz),
        )

        @jax.jit
        def draw(weights: Weights, start: int, local: Local) -> Channels:
            return response(self._from_others(weights, start, local)[0], self.site.panels, tones)

        def from_others(habits: Habits, users: Rows) -> np.ndarray:
            tried = weights._replace(atlas=weights.atlas._replace(habits=habits))
            return self._in_batches(partial(draw, tried), atlas.place[users])

        habits = best_habits(self.site, channels, from_others)
        if not habits.follows:
            note(
                "Paths cannot be moved one by one here, as on an array that is not calibrated. "
                "A draw keeps a neighbour's paths together, with one Doppler shift."
            )
        return replace(self, tables=atlas._replace(habits=habits))

    def _from_others(self, weights: Weights, start: int, local: Local) -> tuple[Paths, Any, Gain]:
        rows = start + jnp.arange(len(local))
        worlds = jax.vmap(draw_key)(0 * rows, rows, 0 * rows)
        return self._draw(weights, worlds, local, exact=True, skip=1)

    def _in_batches(self, draw: Callable[[int, Any], Any], local: np.ndarray) -> Any:
        most = full_batch(self.values_per_row(Settings(None, OUR_ORDER, consistent=True)))
        return in_batches(
            lambda start, size: draw(start, window(local, start, size)), len(local), min(most, 256)
        )

    def write(self, run: Path) -> None:
        arrays = jax.tree.leaves_with_path(self.tables)
        noisy = {} if self.clarity is None else {"clarity": self.clarity}
        write_arrays(run / ATLAS_FILE, {_name(path): x for path, x in arrays} | noisy)
        if self.outage:
            write_arrays(run / OUTAGE_FILE, self.outage._asdict())
        super().write(run)

    @classmethod
    def read(cls, config: TwinConfig, data: dict[str, Any], run: Path) -> Self:
        stored = open_arrays(run / ATLAS_FILE)
        kind = WidebandAtlas if "measured_hz" in stored else Atlas
        paths, layout = jax.tree.flatten_with_path(_layout(kind))
        arrays = read_arrays(run / ATLAS_FILE, [_name(path) for path, _ in paths])
        family = super().read(config, data, run)
        if "clarity" in stored:
            family = replace(family, clarity=stored["clarity"].whole())
        if (run / OUTAGE_FILE).exists():
            family = replace(
                family, outage=Outage(**read_arrays(run / OUTAGE_FILE, Outage._fields))
            )
        return replace(family, tables=jax.tree.unflatten(layout, arrays.values()))

    @property
    def fitted(self) -> Any:
        return super().fitted, self.outage, self.clarity

    @property
    def has_outage(self) -> bool:
        return self.outage is not None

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
        if self.measured_hz is not None:
            values *= 2  # a response's two factors are together as large as itself
        if self.outage and not settings.served:
            values = max(values, len(self.outage.places))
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
        gains = jax.jit(lambda *given: self._from_others(*given)[2])
        drawn = self._in_batches(partial(gains, weights), local)
        drawn = jax.tree.map(lambda x: x.reshape(-1, EXAMPLE_DRAWS), drawn)
        loss = partial(gain.loss, drawn, users.gain_db[chosen])
        return Objective(self.initialise, loss), NoFeed(self.config.batch_size), len(chosen)

    def prepare(self, variables: Variables) -> Weights:
        network = {"params": variables["network"]} if "network" in variables else {}
        return self._with_atlas(variables["params"], network)

    def _with_atlas(self, gain: dict[str, Any], network: Variables) -> Weights:
        places = world.Places.of(self.site_map.anchors(self._users.place), self.clarity)
        return Weights(gain, network, self.tables, places, self.outage)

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
            paths, channels, level_db = self._best_guess(weights, local)
        else:
            exact = settings.consistent or settings.frames is not None
            paths, channels, gain = self._draw(weights, keys, local, exact)
            level_db = gain.drawn_db(weights.gain)
        scale = 10 ** (level_db[:, None, None] / 20)
        if weights.outage and not settings.served:
            worlds = None if settings.output == "best guess" else keys
            bs = bs_place(self.site, self.site_map.origin)
            served = weights.outage.serves(worlds, self.site_map.apart(local), bs)
            scale *= served[:, None, None]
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
        site, apart = self.site, self.site_map.apart
        if isinstance(atlas := weights.atlas, Atlas):
            return None, *atlas.best_guess(
                site.narrowband, weights.network, weights.places, local, apart
            )
        worlds = jnp.broadcast_to(jax.random.key(0), len(local))
        near = world.near(weights.places, worlds, apart(local), self.config.neighbours, 0)
        paths, level_db = atlas.best_guess(site, near, local, apart)
        return paths, None, level_db

    def _draw(
        self,
        weights: Weights,
        worlds: Key[Array, " batch"],
        local: Local,
        exact: bool,
        skip: int = 0,
    ) -> tuple[Paths, Channels | None, Gain]:
        """At unit mean power. A narrowband channel has a rest besides its paths."""
        site, atlas, apart = self.site, weights.atlas, self.site_map.apart
        if isinstance(atlas, Atlas) and not exact:
            return atlas.draw_alone(
                site.narrowband, weights.network, weights.places, worlds, local, apart
            )
        near = world.near(weights.places, worlds, apart(local), self.config.neighbours, skip)
        if isinstance(atlas, Atlas):
            return atlas.draw(site.narrowband, weights.network, near, local, apart)
        paths, gain = atlas.draw(site, near, local, apart)
        return paths, None, gain


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _layout(kind: Any) -> Any:
    """A named tuple of that class, and of those within it, with 0 for each array."""
    return kind(*map(_layout, get_type_hints(kind).values())) if hasattr(kind, "_fields") else 0
