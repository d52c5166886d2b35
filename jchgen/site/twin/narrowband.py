"""The twin of a narrowband site. Without delays, a network says how a neighbour's paths change."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Complex, Float, Int, Key

from jchgen.data.arrays import open_arrays
from jchgen.nets.path_net import PathModule
from jchgen.radio.band import LIGHT_M_PER_S
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths
from jchgen.site.family import Channels, Local
from jchgen.site.neighbours import Lookup
from jchgen.site.site_map import Apart
from jchgen.site.twin import mixing, world
from jchgen.site.twin.atlas import Users, survey
from jchgen.site.twin.config import PathNet
from jchgen.site.twin.features import BELONGS, UE_WEIGHTS
from jchgen.site.twin.gain import Gain, pooled
from jchgen.site.twin.geometry import Geometry
from jchgen.site.twin.image_sources import ImageSources
from jchgen.site.twin.rays import Source, dot, ray_at
from jchgen.training.step import Variables

PRIOR = Path(__file__).with_name("prior.npz")
PATHS, WIDTH = 8, PathNet().width
# At a border, this many neighbours may blend, if their log weights plus luck are this close.
BLENDED, FADE = 3, 0.35
# Columns of the network's outputs, as `mixing` reads them.
CHOICE, FADING = 0, 6
GUESS_DRAWS, GUESS_STEPS = 32, 12


class Atlas(NamedTuple):
    users: Users
    sources: ImageSources
    lookup: Lookup

    @classmethod
    def fit(
        cls,
        site: Site,
        geometry: Geometry,
        channels: Complex[np.ndarray, "n ue bs"],
        paths: int | None,
        neighbours: int,
    ) -> "Atlas":
        users, sources = survey(
            site,
            geometry.bs_place(site),
            geometry.places,
            channels,
            paths or PATHS * min(site.bs_count, 4),
        )
        return cls(users, sources, Lookup.fit(geometry.anchors, neighbours))

    def draw_alone(
        self,
        site: Site,
        network: Variables,
        places: world.Places,
        keys: Key[Array, " batch"],
        local: Local,
        apart: Apart,
        calm: bool = False,
    ) -> tuple[Paths, Channels, Gain]:
        """At unit mean power. A world of one position needs no borders and no exact neighbours.

        If `calm`, a user's paths change ever less as the position nears that user.
        """
        shape = (self.users.source.shape[1] + 1, mixing.NOISE_PER_PATH)
        noise = jax.vmap(partial(jax.random.uniform, shape=shape, minval=-1))(keys)
        rows = self.lookup.near(apart(local))
        if len(places.places) < len(places.rows):
            rows = places.user_at(places.of_user[rows], (noise[:, -1, 3:4] + 1) / 2.00001)
        view = self._view(network, rows, local, apart, places.weights(rows))
        passed = jnp.cumsum(jnp.exp(view.log_weights), axis=1)[:, :-1] < (noise[:, -1, :1] + 1) / 2
        chosen = jnp.arange(len(local)), passed.sum(axis=1)
        user, changes = self._changed(site, network, view, rows, chosen, local)
        if calm:
            changes = changes.scaled(world.remoteness(view.distance)[:, None])
        paths, channels = mixing.waves(
            site, user, changes, noise[:, :-1], np.pi * noise[:, -1, 1:2]
        )
        return _finished(paths, channels, view, view.gain_db[chosen], world.normal(noise[:, -1, 2]))

    def draw(
        self, site: Site, network: Variables, near: world.Near, local: Local, apart: Apart
    ) -> tuple[Paths, Channels, Gain]:
        """The same in worlds that other positions share, and so continuous in `local`."""
        view = self._view(network, near.rows, local, apart, near.presence)
        scores = jnp.pad(view.log_weights + near.luck, ((0, 0), (0, 1)), constant_values=-1e9)
        top, which = world.largest(scores, min(BLENDED + 1, scores.shape[1]))
        lead = (
            jnp.maximum(top[:, :-1] - jnp.maximum(top[:, -1:], top[:, :1] - FADE), 0) ** 2 + 1e-20
        )
        shares = lead / lead.sum(axis=1, keepdims=True)
        size, count = shares.shape
        chosen = jnp.arange(size).repeat(count), which[:, :-1].ravel()
        user, changes = self._changed(site, network, view, near.rows, chosen, local)

        shape = (user.source.shape[1] + 1, mixing.NOISE_PER_PATH)
        noise = world.noise(near.keys[chosen][None], 0 * chosen[0][None], *shape)[0]
        longer = ray_at(self._sources(site, user), (local[chosen[0]] - user.place)[:, None]).longer
        turned = (
            np.pi * noise[:, -1, 1:2] - 2 * np.pi * (site.carrier_hz or 0) / LIGHT_M_PER_S * longer
        )
        paths, channels = mixing.waves(site, user, changes, noise[:, :-1], turned)
        paths = paths._replace(gains=paths.gains * shares.reshape(-1, 1, 1, 1))
        paths = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[2:]), paths)

        def blend(x: Array) -> Array:
            weighted = x * shares.reshape(-1, *(1,) * (x.ndim - 1))
            return weighted.reshape(size, count, *x.shape[1:]).sum(axis=1)

        shadowing = blend(world.normal(noise[:, -1, 2]))
        return _finished(paths, blend(channels), view, blend(view.gain_db[chosen]), shadowing)

    def best_guess(
        self, site: Site, network: Variables, places: world.Places, local: Local, apart: Apart
    ) -> tuple[Channels, Float[Array, " batch"]]:
        """The principal eigenvector of some draws, at unit mean power, and its gain."""
        keys = jnp.tile(jax.random.split(jax.random.key(0), GUESS_DRAWS), len(local))
        _, draws, gain = self.draw_alone(
            site, network, places, keys, local.repeat(GUESS_DRAWS, axis=0), apart, calm=True
        )
        draws = draws.reshape(len(local), GUESS_DRAWS, *site.channel_shape)

        def improve(_: int, guess: Channels) -> Channels:
            along = jnp.mean(draws.conj() * guess[:, None], axis=(2, 3), keepdims=True)
            guess = jnp.sum(draws * along, axis=1)
            return guess * mixing.to_unit_power(guess)

        guess = jax.lax.fori_loop(0, GUESS_STEPS, improve, draws.sum(axis=1))
        return guess, gain.common_db[::GUESS_DRAWS]

    def _view(
        self,
        network: Variables,
        rows: Int[Array, "batch neighbours"],
        local: Local,
        apart: Apart,
        presence: Any,
    ) -> mixing.View:
        # The view takes only each user's strongest path, and XLA would gather them all.
        users = self.users._replace(
            source=self.users.source[:, :1], traits=self.users.traits[:, :1]
        )
        near = jax.tree.map(lambda x: x[rows], users)
        return mixing.view(heads(network)[0], self.sources, local, near, presence, apart)

    def _changed(
        self,
        site: Site,
        network: Variables,
        view: mixing.View,
        rows: Int[Array, "batch neighbours"],
        chosen: tuple[Array, Array],
        local: Local,
    ) -> tuple[Users, mixing.Changes]:
        """`chosen` are indices into `rows`: equally many for each position, in their order."""
        user, each = (
            jax.tree.map(lambda x: x[rows[chosen]], self.users),
            len(chosen[0]) // len(local),
        )
        place, shares = (x.repeat(each, axis=0) for x in (local, view.source_shares))
        seen = place, user, view.features[chosen], shares
        return user, mixing.changes(site, heads(network)[1], self.sources, *seen)

    def _sources(self, site: Site, user: Users) -> Source:
        """Each path's image source. One that fits none lies as far away, where the UE sees it."""
        offset = self.sources.places[user.source] - user.place[:, None]
        length = jnp.sqrt(dot(offset, offset))[..., None] + 1e-3
        gains = user.amplitudes
        measured = Paths.seen_at(user.frequencies, gains, site.panels).arrivals[..., 1:]
        own = (user.traits[..., UE_WEIGHTS] > 0) & (user.traits[..., BELONGS, None] < 0.5)
        aside = jnp.where(own, measured, offset[..., 1:] / length)
        ahead = jnp.sqrt(jnp.maximum(1 - jnp.sum(aside**2, axis=-1, keepdims=True), 0))
        place = length * jnp.concatenate([jnp.copysign(ahead, offset[..., :1]), aside], axis=-1)
        return Source(place, jnp.zeros_like(place), jnp.zeros(place.shape[:-1]))


def shipped() -> Variables:
    """The network's weights, which other sites taught."""
    return unflatten_dict({name: x.whole() for name, x in open_arrays(PRIOR).items()}, sep="/")


def widened(variables: Variables) -> Variables:
    """The shipped network's objective rewards spread a little less than the energy score does."""
    variables = jax.tree.map(np.array, variables)
    variables["params"]["for_neighbours"]["Dense_2"]["kernel"][:, CHOICE] *= 0.85
    variables["params"]["for_paths"]["Dense_2"]["bias"][FADING] += 0.4
    return variables


def heads(variables: Variables) -> tuple[mixing.Head, mixing.Head]:
    width = len(variables["params"]["for_paths"]["Dense_0"]["bias"])
    apply: Any = partial(PathModule(width).apply, variables)
    return partial(apply, method="neighbours"), partial(apply, method="paths")


def _finished(
    paths: Paths, channels: Channels, view: mixing.View, own_db: Array, shadowing: Array
) -> tuple[Paths, Channels, Gain]:
    scale, weights = mixing.to_unit_power(channels), jnp.exp(view.log_weights)
    common_db, spread_db = pooled(weights, view.gain_db)[0], pooled(weights, view.moved_db)[1]
    gain = Gain(own_db, common_db, spread_db, world.remoteness(view.distance), shadowing)
    paths = paths._replace(
        gains=paths.gains * scale[..., None], delays_s=0 * paths.arrivals[..., 0]
    )
    return paths, channels * scale, gain
