"""The twin of a wideband site: its neighbours' paths, carried to a position along their wavefronts.

Each path is taken from the neighbour that speaks best for its source. Shadows run along rays, so
one that stands on the same ray counts for more than one that stands beside it.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from jchgen.data.places import SAME_PLACE_M
from jchgen.radio.band import LIGHT_M_PER_S, Band
from jchgen.radio.fusion import stored
from jchgen.radio.noise import Shares
from jchgen.radio.panels import Site
from jchgen.radio.paths import Paths, frequency_steps, gram, mean_power
from jchgen.radio.turns import phasor
from jchgen.site.site_map import Apart
from jchgen.site.twin import world
from jchgen.site.twin.findings import path_shares
from jchgen.site.twin.gain import Gain, pooled
from jchgen.site.twin.geometry import Geometry
from jchgen.site.twin.habits import Habits
from jchgen.site.twin.links import fit_links
from jchgen.site.twin.rays import ALONG_THE_RAY, dot, ray_at
from jchgen.site.twin.witnesses import Wavefronts

# In the best guess and the gain, a neighbour's weight falls with this power of its distance.
DISTANCE_POWER = 2.3
# A neighbour fades in from this share of the best one's weight times luck.
FADE_FROM = 0.6
# Between the users, the standard deviations of any path's phase, and of the log amplitude of one
# whose phase is not known.
LEAST_DOUBT, FADING = 0.05, 0.3
# Near an edge, a path would grow without bound.
MOST_SPREADING = 3.0
# No draw is this much weaker than the neighbour that it is mostly from.
DEEPEST_FADE_DB = 6.0
GUESS_PATHS, GUESS_STEPS = 96, 8


class WidebandAtlas(NamedTuple):
    place: Float[Any, "users 3"]
    """In local metres."""
    gain_db: Float[Any, " users"]
    gains: Complex[Any, "users paths pairs"]
    """At `reference_hz`, in a channel of unit mean power."""
    frequencies: Float[Any, "users paths 4"]
    """See `Paths.spatial_frequencies`."""
    fronts: Wavefronts
    lead: Int[Any, "users paths"]
    """The path with which each moves and fades: itself, or a stronger one that it blurs into."""
    measured_hz: Float[Any, " subcarriers"]
    """Those subcarriers that were not left empty."""
    reference_hz: Float[Any, ""]
    habits: Habits

    @classmethod
    def fit(
        cls,
        site: Site,
        geometry: Geometry,
        channels: Complex[np.ndarray, "n ue bs subcarriers"],
        paths: int | None,
    ) -> tuple["WidebandAtlas", Shares]:
        """Also each user's noise."""
        measured = channels.any(axis=(0, 1, 2))
        band = Band(tuple(np.array(site.subcarriers_hz)[measured].tolist()))
        channels = channels if measured.all() else channels.compress(measured, axis=-1)
        users, noise = fit_links(site, band, geometry, channels, paths)
        tones, reference = (
            np.array(x, np.float32) for x in (band.subcarriers_hz, band.reference_hz)
        )
        return cls(*users, tones, reference, Habits()), noise

    @property
    def phase_share(self) -> float:
        """Of the power, that whose carrier phase a source gives."""
        return float(np.sum(path_shares(self.gains) * self.fronts.trust))

    def draw(
        self, site: Site, near: world.Near, local: Float[Array, "batch 3"], apart: Apart
    ) -> tuple[Paths, Gain]:
        """The paths make a channel of unit mean power."""
        view = self._view(near, local, apart)
        lucky = (near.presence * jnp.exp(near.luck)) ** (2 / self.habits.distance_power)
        scores = [lucky[:, n, None, None] / view.square(n) for n in range(lucky.shape[1])]
        shares = _faded(lucky[..., None] / view.square(), scores)
        overall = lucky / view.distance**2
        usual = _faded(overall, list(overall.T[..., None]))
        levels = self.gain_db[near.rows]
        common_db, spread_db = pooled(view.weights, view.moved_db)
        shares *= 10 ** ((levels - common_db[:, None]) / 20)[..., None]
        # Wherever the neighbours' choices leave nothing, a trace of the usual one is scaled up.
        shares += 1e-3 * usual[..., None]
        count = self.gains.shape[1]
        neighbour, path, fade = _largest(
            _by_bs(site, shares * view.sizes, view.sizes), count + count // 3
        )

        batch = jnp.arange(len(local))[:, None]
        spacing = view.distance.mean(axis=1, keepdims=True) / 2
        moved = self._moved(site, rows := near.rows[batch, neighbour], path, local, spacing)
        noise = world.normal(world.noise(near.keys[batch, neighbour], self.lead[rows, path] + 1, 4))
        size = shares[batch, neighbour, path] * fade * jnp.exp(moved.fading * noise[..., 0])
        turned = phasor(moved.doubt * noise[..., 1] / (2 * np.pi))
        gains = stored(_scaled(moved.paths.gains, size * turned))
        departures = moved.paths.departures.at[..., 1:].add(moved.blur * noise[..., 2:])
        paths = moved.paths._replace(gains=gains, departures=departures)

        power = _floored(mean_power(paths, site.panels, np.array(site.subcarriers_hz)), gains)
        floor_db = jnp.sum(usual * view.moved_db, axis=1) - DEEPEST_FADE_DB
        own_db = jnp.maximum(common_db + 10 * jnp.log10(power), floor_db)
        shadowing = world.normal(world.noise(near.keys, 0 * near.rows))
        remoteness = world.remoteness(view.distance - SAME_PLACE_M)
        gain = Gain(own_db, common_db, spread_db, remoteness, jnp.sum(usual * shadowing, axis=1))
        return paths._replace(gains=_scaled(gains, jax.lax.rsqrt(power)[:, None])), gain

    def best_guess(
        self, site: Site, near: world.Near, local: Float[Array, "batch 3"], apart: Apart
    ) -> tuple[Paths, Float[Array, " batch"]]:
        """The principal eigenvector of the draws' covariance, at unit mean power, and its gain.

        Paths whose phases are known add up. Of the others, it keeps only what is sure to match.
        """
        view = self._view(near, local, apart)
        others = enumerate(near.presence.T[..., None, None])
        total = sum(presence * view.square(n) ** (-DISTANCE_POWER / 2) for n, presence in others)
        chances = near.presence[..., None] * view.square() ** (-DISTANCE_POWER / 2) / total
        sizes = (
            jnp.sqrt(chances) * 10 ** ((self.gain_db[near.rows] - view.moved_db) / 20)[..., None]
        )
        neighbour, path, fade = _largest(sizes * view.sizes, GUESS_PATHS)

        batch = jnp.arange(len(local))[:, None]
        spacing = view.distance.mean(axis=1, keepdims=True) / 2
        moved = self._moved(site, near.rows[batch, neighbour], path, local, spacing)
        gains = _scaled(moved.paths.gains, sizes[batch, neighbour, path] * fade)
        known = jnp.exp(-(moved.doubt**2))
        together = jnp.sqrt(known[:, :, None] * known[:, None]) * (
            neighbour[:, :, None] == neighbour[:, None]
        )
        together = jnp.where(jnp.eye(path.shape[1], dtype=bool)[None], 1, together)
        products = gram(moved.paths, site.panels, np.array(site.subcarriers_hz))

        def improve(_: int, guess: Array) -> Array:
            seen = jnp.sum(gains.conj() * _applied(products, guess), axis=(2, 3))
            guess = _scaled(gains, jnp.sum(together * seen[:, None], axis=2))
            return guess / abs(guess).max(axis=(1, 2, 3), keepdims=True)

        mean = _scaled(gains, jnp.sqrt(known * chances[batch, neighbour, path]) + 1e-3)
        guess = jax.lax.fori_loop(0, GUESS_STEPS, improve, mean)
        guess = _scaled(guess, jax.lax.rsqrt(_power(guess, products))[:, None])
        return moved.paths._replace(gains=guess), pooled(view.weights, view.moved_db)[0]

    def _view(self, near: world.Near, local: Float[Array, "batch 3"], apart: Apart) -> "_View":
        step = local[:, None] - self.place[near.rows]
        source, support = jax.tree.map(
            lambda x: x[near.rows], (self.fronts.source, self.fronts.support)
        )
        ray = ray_at(source, self.habits.follows * step[:, :, None])
        measured = jnp.sqrt(jnp.mean(_squared(self.gains[near.rows]), axis=-1))
        sizes = measured * jnp.minimum(ray.spreading, MOST_SPREADING)
        x, y = ray.towards[..., 0], ray.towards[..., 1]
        discount = jnp.sqrt(
            (1 - ALONG_THE_RAY) * self.habits.follows * support / (x * x + y * y + 1e-3)
        )
        distance = jnp.sqrt(dot(apart(step), apart(step))) + SAME_PLACE_M
        weights = near.presence * distance**-DISTANCE_POWER
        spreading = jnp.sum(sizes**2, axis=-1) / jnp.sum(measured**2, axis=-1)
        moved_db = self.gain_db[near.rows] + 10 * jnp.log10(spreading)
        weights /= weights.sum(axis=1, keepdims=True)
        return _View(step, distance, weights, moved_db, sizes, (discount * x, discount * y))

    def _moved(
        self,
        site: Site,
        rows: Int[Array, "batch n"],
        path: Int[Array, "batch n"],
        local: Float[Array, "batch 3"],
        spacing: Float[Array, "batch 1"],
    ) -> "_Moved":
        own = self.gains, self.frequencies, self.fronts
        gains, frequencies, front = jax.tree.map(lambda x: x[rows, path], own)
        whole = local[:, None] - self.place[rows]
        step, lead = (
            self.habits.follows * whole,
            jax.tree.map(lambda x: x[rows, 0], self.fronts.source),
        )
        ray, was = ray_at(front.source, step), ray_at(front.source, 0 * step).towards
        turn, distance = ray.towards - was, jnp.sqrt(dot(step, step))
        shift = dot(front.mirror, turn[:, :, None])
        frequencies += jnp.concatenate([0 * shift, shift], axis=-1)
        carrier_hz = site.carrier_hz + self.reference_hz if site.carrier_hz else 0.0
        delays_s = (front.length + ray.longer) / LIGHT_M_PER_S
        # Paths that stay together all take the Doppler shift of the strongest.
        longer = ray.longer + (1 - self.habits.follows) * ray_at(lead, whole).longer
        turns = self.reference_hz * delays_s - carrier_hz / LIGHT_M_PER_S * longer
        factor = phasor(turns)
        gains *= (factor * jnp.minimum(ray.spreading, MOST_SPREADING))[..., None]
        paths = Paths.seen_at(frequencies, gains, site.panels)
        seen = np.array([False, *(n > 1 for n in site.panels.grid[:2])])[None, None]
        paths = paths._replace(
            arrivals=jnp.where(seen, paths.arrivals + turn, ray.towards),
            delays_s=delays_s,
        )
        # Over many wavelengths, or the growing doubt would be a Doppler shift of its own.
        wavelengths = distance * carrier_hz / LIGHT_M_PER_S
        left = jnp.tanh(wavelengths / 10 if site.carrier_hz else 20 * distance / spacing)
        between = jnp.tanh(distance / spacing)
        variance = -2 * jnp.log(front.trust.clip(0.02, 1)) * left**2 + (LEAST_DOUBT * between) ** 2
        variance += 9 * jnp.tanh(front.doubt * distance / 3) ** 2
        per_cosine = abs(np.array(frequency_steps(site.panels)[2:], np.float32))[None, None]
        blur = front.mirror_doubt / per_cosine * jnp.sqrt(dot(turn, turn))[..., None]
        return _Moved(paths, jnp.sqrt(variance), FADING * (1 - front.trust) * between, blur)


class _View(NamedTuple):
    step: Float[Array, "batch neighbours 3"]
    distance: Float[Array, "batch neighbours"]
    weights: Float[Array, "batch neighbours"]
    moved_db: Float[Array, "batch neighbours"]
    """Each one's gain, once its paths have spread to the position."""
    sizes: Float[Array, "batch neighbours paths"]
    """Its paths' amplitudes there, over its own gain."""
    rays: tuple[Float[Array, "batch neighbours paths"], Float[Array, "batch neighbours paths"]]
    """x and y of their level directions, as long as a step along them is discounted."""

    def square(self, neighbour: int | None = None) -> Float[Array, "batch neighbours paths"]:
        """Of a neighbour's distance, as it counts for each path. None: of the path's own user's."""
        which = np.s_[:, :, None] if neighbour is None else np.s_[:, neighbour, None, None]
        along = self.rays[0] * self.step[..., 0][which] + self.rays[1] * self.step[..., 1][which]
        return self.distance[which] ** 2 - along**2


class _Moved(NamedTuple):
    paths: Paths
    doubt: Float[Array, "batch n"]
    """The standard deviation of the phase, as `fading` is that of the log amplitude."""
    fading: Float[Array, "batch n"]
    blur: Float[Array, "batch n 2"]
    """That of the direction cosines at the BS."""


def _by_bs(site: Site, values: Array, sizes: Float[Array, "batch neighbours paths"]) -> Array:
    """Relative to each BS's own level, so that a strong one does not crowd out the others."""
    if site.bs_count == 1:
        return values
    shape = (*sizes.shape[:2], site.bs_count, -1)
    level = sizes.reshape(shape).mean(axis=(1, 3), keepdims=True) + 1e-20
    return (values.reshape(shape) / level).reshape(values.shape)


def _faded(own: Array, scores: list[Array]) -> Array:
    """The share of one of the `scores`: all for the best, unless another is close.

    They are a list, as XLA vectorises no reduction over so short an axis.
    """
    inverse = 1 / reduce(jnp.maximum, scores)
    lead, *leads = (jnp.maximum(x * inverse - FADE_FROM, 0) ** 2 for x in (own, *scores))
    return lead / sum(leads)


def _largest(
    sizes: Float[Array, "batch neighbours paths"], count: int
) -> tuple[Array, Array, Array]:
    """Their neighbours and paths, and a factor that is 0 for one that is about to drop out."""
    flat = jnp.pad(sizes.reshape(len(sizes), -1), ((0, 0), (0, 1)))
    top, which = world.largest(flat, min(count + 1, flat.shape[1]))
    fade = jnp.minimum((top[:, :-1] - top[:, -1:]) / (0.3 * top[:, -1:] + 1e-30), 1)
    return *jnp.divmod(which[:, :-1], sizes.shape[2]), fade


def _squared(values: Array) -> Array:
    return values.real**2 + values.imag**2


def _scaled(
    gains: Complex[Array, "batch n ue bs"], factors: Array
) -> Complex[Array, "batch n ue bs"]:
    return gains * factors[..., None, None]


def _applied(
    products: Complex[Array, "batch n n"], gains: Complex[Array, "batch n ue bs"]
) -> Array:
    return jnp.einsum("bkl,bluv->bkuv", products, gains, precision="highest")


def _power(gains: Complex[Array, "batch n ue bs"], products: Complex[Array, "batch n n"]) -> Array:
    power = jnp.sum(gains.conj() * _applied(products, gains), axis=1).real.mean(axis=(1, 2))
    return _floored(power, gains)


def _floored(power: Array, gains: Complex[Array, "batch n ue bs"]) -> Array:
    """Paths that cancel leave only rounding."""
    return jnp.maximum(power, 1e-6 * _squared(gains).max(axis=(1, 2, 3)) + 1e-30)
