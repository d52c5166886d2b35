"""A trained site model: on NumPy arrays, as a pure function, and as endless batches."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Complex, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.inference.batching import full_batch, whole, writable
from jchgen.inference.model import Progress
from jchgen.inference.portable import RowFunction
from jchgen.radio import paths as radio
from jchgen.radio.antenna_order import to_order
from jchgen.radio.paths import Paths
from jchgen.radio.pilots import checked_pilots
from jchgen.radio.subcarriers import Subcarriers, as_subcarriers
from jchgen.site import estimation
from jchgen.site import tracks as routes
from jchgen.site.family import Channels, Local, Settings
from jchgen.site.mapped import Localised, MappedModel

# Up to here, float32 resolves a millimetre.
MOST_FLOAT32_M = 2**14
POSITION_ERROR, USERS_PER_PASS = 0.01, 256


class World(NamedTuple):
    """One possible site, of all that fit the training users."""

    key: PRNGKeyArray


class SiteModel(MappedModel):
    @property
    def is_twin(self) -> bool:
        """Whether it has consistent draws, a best guess, paths and sequences."""
        return self.family.is_twin

    @cached_property
    def full_batch(self) -> int:
        values = self.family.values_per_row(self.settings())
        return full_batch(values, optax.tree.size(self.variables["params"]))

    def batch_for(self, settings: Settings) -> int:
        """`full_batch`, for any settings."""
        if settings == self.settings(settings.steps, settings.antenna_order):
            return self.full_batch
        return full_batch(self.family.values_per_row(settings) * (settings.frames or 1))

    def settings(
        self,
        steps: int | None = None,
        antenna_order: str | None = None,
        subcarriers_hz: ArrayLike | None = None,
        served: bool = False,
        **others: Any,
    ) -> Settings:
        """A call's, checked, with the run's in place of None."""
        order = antenna_order or self.site.antenna_order
        settings = Settings(self._steps(steps), order, **others)
        if others and not self.is_twin and settings != Settings(*settings[:2]):
            raise UserError(
                f"This model ({self.name}) gives only independent channels. For consistent draws, "
                "a best guess, paths or moving users, train --config site_fast."
            )
        settings = settings._replace(served=served and self.family.has_outage)
        if settings.frames and not self.site.carrier_hz:
            raise UserError(
                "A moving user's Doppler shift needs the carrier, which the training data did not "
                "give. Train with --carrier-hz."
            )
        if subcarriers_hz is None:
            return settings
        grid = as_subcarriers("subcarriers_hz", subcarriers_hz)
        if grid == self.site.subcarriers_hz:
            return settings
        if self.family.measured_hz is None:
            raise UserError(
                "This run learned from one subcarrier, so it knows no delays and has no other "
                "subcarriers. Leave them out, or train site_fast on wideband data."
            )
        if self.site.carrier_hz and max(-grid[0], grid[-1]) >= self.site.carrier_hz / 2:
            raise UserError(
                f"The subcarriers reach {max(grid, key=abs):g} Hz, and the carrier is "
                f"{self.site.carrier_hz:g} Hz. Give offsets from the carrier, under half of it."
            )
        return settings._replace(subcarriers_hz=grid)

    def is_extrapolated(self, subcarriers_hz: ArrayLike) -> Bool[np.ndarray, " subcarriers"]:
        """Whether each offset lies outside the measured band, by more than its spacing."""
        grid, measured = as_subcarriers("subcarriers_hz", subcarriers_hz), self.family.measured_hz
        if measured is None:
            return ~np.isin(grid, self.site.subcarriers_hz or 0)
        gaps, after = np.diff(measured), measured.searchsorted(grid).clip(1, len(measured) - 1)
        nearest = np.minimum(abs(grid - measured[after - 1]), abs(grid - measured[after]))
        inside = (measured[0] <= np.array(grid)) & (np.array(grid) <= measured[-1])
        # A wide gap between two bands is outside both.
        return nearest > np.median(gaps) * np.where(inside, 4, 1.001)

    def realise(self, key: PRNGKeyArray) -> World:
        self.settings(consistent=True)
        return World(key)

    def paths_at(
        self, world: World, positions: Float[Array, "*batch coordinates"] | Localised
    ) -> Paths:
        """Pure and deterministic. Their channel is continuous in position."""
        return self._pure(world.key, positions, self.settings(consistent=True, output="paths"))

    def generate(
        self,
        key: PRNGKeyArray,
        positions: Float[Array, "*batch coordinates"] | Localised,
        steps: int | None = None,
        antenna_order: str | None = None,
        *,
        consistent: bool = False,
        subcarriers_hz: Subcarriers | None = None,
    ) -> Complex[Array, "..."]:
        """The pure form of `sample`: one channel per position. Pass the model through `jit` too."""
        settings = self.settings(steps, antenna_order, subcarriers_hz, consistent=consistent)
        return self._pure(key, positions, settings)

    def _pure(self, key: PRNGKeyArray, positions: Any, settings: Settings) -> Any:
        if isinstance(positions, Localised):
            local = positions.local
        else:
            farthest = abs(self.site_map.origin).max()
            if positions.dtype.itemsize < 8 and farthest > MOST_FLOAT32_M:
                raise UserError(
                    f"The site is {farthest:,.0f} m from the origin, too far for positions in "
                    f"{positions.dtype}, which jit makes of any array. Pass "
                    "model.localise(positions) instead, made from float64 outside jit."
                )
            local = self.site_map.to_local(positions)
        flat = jnp.asarray(local).reshape(-1, 3)
        share = jnp.broadcast_to if settings.consistent else jax.random.split
        made = self.family.sample(self.weights, share(key, len(flat)), flat, settings)
        return jax.tree.map(lambda x: x.reshape(*local.shape[:-1], *x.shape[1:]), made)

    def sample(
        self,
        positions: ArrayLike,
        *,
        draws: int | None = None,
        consistent: bool = False,
        served: bool = False,
        subcarriers_hz: ArrayLike | None = None,
        steps: int | None = None,
        seed: int = 0,
        first: int = 0,
        antenna_order: str | None = None,
        as_given: bool = False,
        on_progress: Progress = lambda done: None,
    ) -> Complex[np.ndarray, "n ..."]:
        """Channels at `positions` [N, 2 or 3]: [N, draws, ue, bs, subcarriers].

        Without `draws`, or at a site without subcarriers, that axis is missing. A channel depends
        on the seed, the number of its draw and the number of its position, which counts from
        `first`. So a long list can be sampled in pieces. If `consistent`, each draw is one world,
        in which a channel depends on its position and not on that number. Antennas are in the order
        of the training data, unless `antenna_order` names another. `as_given` skips the checks that
        the positions are neither latitude and longitude nor far.
        In an outage a draw is zeros, unless the
        users are known to be `served`.
        """
        settings = self.settings(
            steps, antenna_order, subcarriers_hz, served, consistent=consistent
        )
        local = self._local(positions, as_given, doubted=not consistent)
        if not as_given:
            self._warn_if_far(local)
        return writable(self.sample_local(local, draws, settings, seed, first, on_progress))

    def best_guess(
        self,
        positions: ArrayLike,
        *,
        subcarriers_hz: ArrayLike | None = None,
        served: bool = False,
        antenna_order: str | None = None,
        as_given: bool = False,
    ) -> Complex[np.ndarray, "n ue bs ..."]:
        """At each position, the one channel most like the true one, but for a common phase."""
        settings = self.settings(None, antenna_order, subcarriers_hz, served, output="best guess")
        local = self._local(positions, as_given, doubted=True)
        if not as_given:
            self._warn_if_far(local)
        return writable(self.sample_local(local, None, settings))

    def paths(
        self,
        positions: ArrayLike,
        *,
        draws: int | None = None,
        consistent: bool = False,
        served: bool = False,
        seed: int = 0,
        first: int = 0,
    ) -> Paths:
        """Those of the channels that `sample` gives, in NumPy, as [N, draws, paths, ...]."""
        settings = self.settings(served=served, consistent=consistent, output="paths")
        self._warn_if_far(local := self._local(positions))
        made = self.sample_local(local, draws, settings, seed, first)
        return Paths(*jax.tree.map(writable, made))

    def to_sionna(
        self, paths: Paths
    ) -> tuple[Complex[Any, "rows 1 ue 1 bs paths 1"], Float[Any, "rows 1 1 paths"]]:
        """(a, tau) for Sionna's `cir_to_ofdm_channel`, in its antenna order. Draws become rows."""
        return radio.to_sionna(paths, self.site.panels)

    def sequences(
        self,
        tracks: ArrayLike,
        *,
        consistent: bool = False,
        subcarriers_hz: ArrayLike | None = None,
        seed: int = 0,
        first: int = 0,
        antenna_order: str | None = None,
    ) -> Complex[np.ndarray, "n frames antennas subcarriers"]:
        """The CSI along `tracks` [N, frames, 2 or 3], with the UE's antennas slowest.

        Each track has a world of its own, unless they are `consistent` with each other.
        """
        local = self.localise(routes.as_tracks("tracks", tracks)).local
        settings = self.settings(
            None, antenna_order, subcarriers_hz, consistent=consistent, frames=local.shape[1]
        )
        return writable(self.sample_local(local, None, settings, seed, first))

    def estimate(
        self,
        pilots: ArrayLike,
        observed: ArrayLike,
        positions: ArrayLike,
        *,
        beams: bool = False,
        position_error_m: float | None = None,
        antenna_order: str | None = None,
        seed: int = 0,
    ) -> Complex[np.ndarray, "n ue bs ..."]:
        """Whole channels from noisy `pilots` of their shape, which count where `observed` is true.

        With `beams`, the BS's axis of both counts the Fourier beams of `radio.beamspace.codebook`.
        The pilots may have any scale, phase and timing. `position_error_m` is the root mean square
        error of the `positions`, by default 1% of the site's width.
        """
        settings = self.settings(served=True, output="paths")
        local, order = self._local(positions), antenna_order or self.site.antenna_order
        each = checked_pilots(
            self.site, len(local), np.asarray(pilots), np.asarray(observed), beams, order
        )
        error_m = (
            POSITION_ERROR * self.site_map.span.max()
            if position_error_m is None
            else position_error_m
        )
        if not 0 <= error_m < np.inf:
            raise UserError(f"position_error_m is {error_m}, and must be 0 or more.")
        rng, made = np.random.default_rng(whole("seed", seed, 0)), []
        for first in range(0, len(local), USERS_PER_PASS):
            some = local[first : first + USERS_PER_PASS].repeat(estimation.DRAWS, axis=0)
            some[:, :2] += rng.normal(size=(len(some), 2)) * error_m / 2**0.5
            draws = self.sample_local(some, None, settings, seed, first * estimation.DRAWS)
            made += estimation.estimate_all(each[first : first + USERS_PER_PASS], draws)
        channels = np.reshape(made, (-1, *self.site.channel_shape)).astype(np.complex64)
        return to_order(self.site, channels, order)

    def sample_local(
        self,
        local: Float[np.ndarray, "n *frames 3"],
        draws: int | None,
        settings: Settings,
        seed: int = 0,
        first: int = 0,
        on_progress: Progress = lambda done: None,
    ) -> Any:
        """What `settings` ask for, at float32 metres from the map's origin. It may be read-only."""
        each = 1 if draws is None else whole("draws", draws, 1, 2**30)
        whole("first + the number of positions", whole("first", first, 0) + len(local), 1)
        largest = self.batch_for(settings)
        made = self._in_batches(local, settings, largest, seed, first, on_progress, each)
        if draws is None:
            return made
        return jax.tree.map(lambda x: x.reshape(-1, draws, *x.shape[1:]), made)

    def batches(
        self,
        batch_size: int,
        *,
        steps: int | None = None,
        seed: int = 0,
        first: int = 0,
        antenna_order: str | None = None,
    ) -> Iterator[tuple[Channels, Float[np.ndarray, "batch coordinates"]]]:
        """Fresh channels on the local devices, and their positions, for a training loop.

        They are the rows of `jchgen sample --count`, from `first` on. After 2³² they begin again.
        """
        size = whole("batch_size", batch_size, 1)
        settings = self.settings(steps, antenna_order, served=True)
        seed, rows = whole("seed", seed, 0), itertools.count(whole("first", first, 0), size)

        def batch(row: int) -> tuple[Channels, Local]:
            local = self.coverage.draw(seed, row, size)
            return self.family.sampler(*self.arguments(local, settings, seed, row, 0, 1)), local

        # JAX computes in the background, so the next batch is made while this one is used.
        ahead = itertools.pairwise(map(batch, rows))
        return ((channels, self.site_map.to_user(local)) for (channels, local), _ in ahead)

    def portable(
        self, steps: int | None = None, antenna_order: str | None = None, origin: ArrayLike = 0.0
    ) -> RowFunction:
        """`sample` at one position, given in float32 and relative to `origin`."""
        site_map = self.site_map._replace(origin=self.site_map.origin - np.asarray(origin))
        if (farthest := abs(site_map.origin).max()) > MOST_FLOAT32_M:
            near = " ".join(f"{value:.0f}" for value in self.site_map.origin)
            raise UserError(
                f"The site is {farthest:,.0f} m from the origin, too far for positions in float32. "
                f"Give --origin {near}, and subtract that from the positions."
            )
        settings = self.settings(steps, antenna_order)

        def one(seed: Array, row: Array, position: Array) -> Any:
            return self._one_row(settings, seed, row, site_map.to_local(position))

        return RowFunction(one, jax.ShapeDtypeStruct((int(site_map.coordinates),), np.float32))
