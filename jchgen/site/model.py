"""A trained site model: on NumPy arrays, as a pure function, and as endless batches."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Complex, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.data.dataset import as_positions
from jchgen.inference.batching import full_batch, in_batches, whole, writable
from jchgen.inference.model import Model, Progress
from jchgen.inference.portable import RowFunction
from jchgen.radio.panels import Site
from jchgen.site.coverage import Coverage, require_metres
from jchgen.site.family import Channels, Local, Settings, SiteFamily
from jchgen.site.site_map import SiteMap

# Up to here, float32 resolves a millimetre.
MOST_FLOAT32_M = 2**14
POSITION_BATCH = 2**16


class SiteModel(Model[SiteFamily]):
    task = "site"

    @property
    def site(self) -> Site:
        return self.family.site

    @property
    def site_map(self) -> SiteMap:
        return self.family.site_map

    @cached_property
    def full_batch(self) -> int:
        return full_batch(self.family.activations, optax.tree.size(self.variables["params"]))

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.site_map)

    def settings(self, steps: int | None = None, antenna_order: str | None = None) -> Settings:
        """A call's, checked, with the run's in place of None."""
        return Settings(self._steps(steps), antenna_order or self.site.antenna_order)

    def draw_positions(
        self, count: int, *, seed: int = 0, first: int = 0
    ) -> Float[np.ndarray, "count coordinates"]:
        """Random positions between the training users, in their metres."""
        return self.site_map.to_user(self.draw_local(count, seed, first))

    def draw_local(self, count: int, seed: int, first: int) -> Float[np.ndarray, "count 3"]:
        """Those of `draw_positions`, in metres from the site map's origin."""
        draw, seed, first = self.coverage.draw, whole("seed", seed, 0), whole("first", first, 0)
        return in_batches(
            lambda row, size: draw(seed, first + row, size),
            whole("count", count, 1),
            POSITION_BATCH,
        )

    def is_far(self, positions: ArrayLike) -> Bool[np.ndarray, " n"]:
        """Whether each position is far from all training users, so that its channel is a guess."""
        return self.coverage.is_far(as_positions("positions", positions))

    def generate(
        self,
        key: PRNGKeyArray,
        positions: Float[Array, "*batch coordinates"],
        steps: int | None = None,
        antenna_order: str | None = None,
    ) -> Complex[Array, "*batch ue bs"]:
        """The pure form of `sample`: one channel per position. Pass the model through `jit` too."""
        local = jnp.asarray(self.site_map.to_local(positions)).reshape(-1, 3)
        keys, settings = jax.random.split(key, len(local)), self.settings(steps, antenna_order)
        channels = self.family.sample(self.weights, keys, local, settings)
        return channels.reshape(*positions.shape[:-1], *self.site.channel_shape)

    def sample(
        self,
        positions: ArrayLike,
        *,
        draws: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        first: int = 0,
        antenna_order: str | None = None,
        as_given: bool = False,
        on_progress: Progress = lambda done: None,
    ) -> Complex[np.ndarray, "n *draws ue bs"]:
        """Channels at `positions` [N, 2 or 3]: [N, ue, bs], or [N, draws, ue, bs].

        A channel depends on the seed, the number of its draw and the number of its position, which
        counts from `first`. So a long list can be sampled in pieces. Antennas are in the order of
        the training data, unless `antenna_order` names another. `as_given` skips the check that
        the positions are not latitude and longitude.
        """
        positions = as_positions("positions", positions)
        if not as_given:
            require_metres(self.site_map, positions)
        local, settings = self.site_map.to_local(positions), self.settings(steps, antenna_order)
        return writable(self.sample_local(local, draws, settings, seed, first, on_progress))

    def sample_local(
        self,
        local: Float[np.ndarray, "n 3"],
        draws: int | None,
        settings: Settings,
        seed: int,
        first: int,
        on_progress: Progress,
    ) -> Complex[np.ndarray, "n *draws ue bs"]:
        """`sample`, in float32 metres from the site map's origin. It may be read-only."""
        each = 1 if draws is None else whole("draws", draws, 1, 2**30)
        whole("first + the number of positions", whole("first", first, 0) + len(local), 1)
        channels = self._in_batches(
            local, settings, self.full_batch, seed, first, on_progress, each
        )
        return channels if draws is None else channels.reshape(-1, draws, *channels.shape[1:])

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
        size, settings = whole("batch_size", batch_size, 1), self.settings(steps, antenna_order)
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
