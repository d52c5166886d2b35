"""A trained site model, and its compiled sampler."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.base import devices
from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.data.dataset import as_positions
from jchgen.inference.batching import (
    draw_key,
    full_batch,
    in_batches,
    parameter_count,
    whole,
    window,
    writable,
)
from jchgen.inference.portable import RowFunction
from jchgen.radio.antenna_order import to_order
from jchgen.site.codec import Channels, Local
from jchgen.site.coverage import Coverage
from jchgen.site.stored import Blueprint
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.step import Variables

# Up to here, float32 resolves a millimetre.
MOST_FLOAT32_M = 2**14
POSITION_BATCH = 2**16

Places = Callable[[int, int], Any]
"""From the number of a row, counting from a call's first, and a count, to local positions."""
Settings = tuple[int, str]
"""Steps and antenna order."""


class SiteModel:
    def __init__(self, blueprint: Blueprint, variables: Variables) -> None:
        self.config, self.site, self.site_map = blueprint.config, blueprint.site, blueprint.site_map
        self.generator = blueprint.generator
        self.name, self.takes_steps = self.generator.name, self.config.network.kind != "paths"
        self._set_weights(variables)
        self.sampler = devices.compiled(self._numbered_batch, static_argnums=3)
        """What `sample` and `batches` call, with `arguments`."""
        self.full_batch = full_batch(self.generator.activations, parameter_count(variables))

    @classmethod
    def load(cls, run: Path) -> "SiteModel":
        blueprint = Blueprint.read(run)
        shapes = jax.eval_shape(blueprint.generator.initialise, jax.random.key(0))
        return cls(blueprint, Checkpoints(run).load_weights(shapes))

    def with_variables(self, variables: Variables) -> "SiteModel":
        """The same model at other weights, which shares this one's compiled code."""
        other = copy.copy(self)
        other._set_weights(variables)
        return other

    def _set_weights(self, variables: Variables) -> None:
        self._variables = variables
        # Tied to no device, so that `generate` runs wherever its arguments are.
        self._weights = jax.device_put(self.generator.prepare(variables))
        self._weights_everywhere = devices.on_local_devices(self._weights)

    def fingerprint(self) -> str:
        """Of the stored weights, which are the same on every device."""
        return fingerprint(jax.tree.leaves((self._variables, self.generator.tables, self.site_map)))

    def draw_positions(
        self, count: int, *, seed: int = 0, first: int = 0
    ) -> Float[np.ndarray, "count coordinates"]:
        """Random positions between the training users."""
        places = self.drawn_places(seed, first)
        local = in_batches(places, whole("count", count, 1), POSITION_BATCH)
        return self.site_map.to_user(local)

    def drawn_places(self, seed: int, first: int) -> Places:
        """Those of `draw_positions`, made on the device."""
        draw, seed = self._coverage.draw, whole("seed", seed, 0)
        first = whole("first", first, 0)
        return lambda row, count: draw(seed, first + row, count)

    def given_places(self, positions: ArrayLike) -> tuple[Places, int]:
        local = self.site_map.to_local(as_positions("positions", positions))
        return partial(window, local), len(local)

    def is_far(self, positions: ArrayLike) -> Bool[np.ndarray, " n"]:
        """Whether each position is far from all training users, so that its channel is a guess."""
        return self._coverage.is_far(as_positions("positions", positions))

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(self.site_map)

    def generate(
        self,
        key: PRNGKeyArray,
        positions: Float[Array, "*batch coordinates"],
        steps: int | None = None,
        antenna_order: str | None = None,
    ) -> Complex[Array, "*batch ue bs"]:
        """The pure form of `sample`, for `jit` and `vmap`: one channel per position."""
        local = jnp.asarray(self.site_map.to_local(positions)).reshape(-1, 3)
        keys = jax.random.split(key, len(local))
        steps, order = self._settings(steps, antenna_order)
        channels = to_order(
            self.site, self.generator.channels(self._weights, keys, local, steps), order
        )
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
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> Complex[np.ndarray, "n *draws ue bs"]:
        """Channels at `positions` [N, 2 or 3]: [N, ue, bs], or [N, draws, ue, bs].

        A channel depends on the seed, the number of its draw and the number of its position, which
        counts from `first`. So a long list can be sampled in pieces. Antennas are in the order of
        the training data, unless `antenna_order` names another.
        """
        places, count = self.given_places(positions)
        return writable(
            self.sample_at(places, count, draws, steps, seed, first, antenna_order, on_progress)
        )

    def sample_at(
        self,
        places: Places,
        count: int,
        draws: int | None,
        steps: int | None,
        seed: int,
        first: int,
        antenna_order: str | None,
        on_progress: Callable[[int], None],
    ) -> Complex[np.ndarray, "count *draws ue bs"]:
        """`sample`, where the host does nothing for a row but gather it. It may be read-only."""
        each = 1 if draws is None else whole("draws", draws, 1, 2**30)
        whole("first + the number of positions", whole("first", first, 0) + count, 1)

        def batch(start: int, size: int) -> Channels:
            row, draw = divmod(start, each)
            arguments = self.arguments(
                places(row, size), steps, seed, first + row, antenna_order, draw, each
            )
            return self.sampler(*arguments)

        channels = in_batches(
            batch, count * each, self.full_batch, lambda n: on_progress(n // each)
        )
        return channels if draws is None else channels.reshape(-1, draws, *channels.shape[1:])

    def arguments(
        self,
        local: Any,
        steps: int | None = None,
        seed: int = 0,
        row: int = 0,
        antenna_order: str | None = None,
        draw: int = 0,
        draws: int = 1,
    ) -> tuple[Any, ...]:
        """For `sampler`: as many channels as `local` has rows, from that draw of that row on."""
        numbers = np.array([whole("seed", seed, 0), row % 2**32, draw, draws], np.uint32)
        return self._weights_everywhere, numbers, local, self._settings(steps, antenna_order)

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
        size, places = whole("batch_size", batch_size, 1), self.drawn_places(seed, first)
        steps, order = self._settings(steps, antenna_order)

        def batch(row: int) -> tuple[Channels, Local]:
            local = places(row, size)
            return self.sampler(*self.arguments(local, steps, seed, first + row, order)), local

        # JAX computes in the background, so the next batch is made while this one is used.
        ahead = itertools.pairwise(map(batch, itertools.count(0, size)))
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
        settings = self._settings(steps, antenna_order)

        def one(seed: Array, row: Array, position: Array) -> Array:
            rows = row[None], 0 * row[None], site_map.to_local(position[None])
            return self._batch((self._weights, seed), rows, settings)[0]

        return RowFunction(one, jax.ShapeDtypeStruct((int(site_map.coordinates),), np.float32))

    def _settings(self, steps: int | None, antenna_order: str | None) -> Settings:
        steps = self.generator.steps if steps is None else whole("steps", steps, 1)
        return steps, antenna_order or self.site.antenna_order

    def _numbered_batch(
        self, weights: Any, numbers: Array, local: Local, settings: Settings
    ) -> Channels:
        seed, first_row, first_draw, draws = numbers
        row, draw = jnp.divmod(first_draw + jnp.arange(len(local), dtype=np.uint32), draws)
        batch = partial(self._batch, settings=settings)
        return devices.over_local_devices(
            batch, (weights, seed), (first_row + row, draw, local[row])
        )

    def _batch(
        self, shared: tuple[Any, Array], rows: tuple[Array, Array, Any], settings: Settings
    ) -> Channels:
        (weights, seed), (numbers, draws, local), (steps, order) = shared, rows, settings
        keys = jax.vmap(draw_key, (None, 0, 0))(seed, numbers, draws)
        return to_order(self.site, self.generator.channels(weights, keys, local, steps), order)
