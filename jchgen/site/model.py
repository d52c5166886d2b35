"""A trained site model, and its compiled sampler."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Integer, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.base import devices
from jchgen.base.errors import UserError
from jchgen.base.hashing import fingerprint
from jchgen.data.dataset import as_positions
from jchgen.radio.antenna_order import to_order
from jchgen.site.codec import Channels
from jchgen.site.coverage import Coverage
from jchgen.site.stored import Blueprint
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.inference import draw_key, full_batch, in_batches, whole
from jchgen.training.portable import RowFunction
from jchgen.training.step import Variables

# Up to here, float32 resolves a millimetre.
MOST_FLOAT32_M = 2**14


class SiteModel:
    def __init__(self, blueprint: Blueprint, variables: Variables) -> None:
        self.config, self.site, self.site_map = blueprint.config, blueprint.site, blueprint.site_map
        self.generator = blueprint.generator
        self._set_weights(variables)
        self._compiled_batch = devices.over_local_devices(self._batch)
        self.full_batch = full_batch(self.generator.activations)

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
        # Tied to no device, so that `generate` runs wherever its arguments are.
        self._weights = jax.device_put(self.generator.prepare(variables))
        self._weights_everywhere = devices.on_local_devices(self._weights)

    def fingerprint(self) -> str:
        return fingerprint(jax.tree.leaves((self._weights, self.site_map)))

    def draw_positions(
        self, count: int, *, seed: int = 0, first: int = 0
    ) -> Float[np.ndarray, "count coordinates"]:
        """Random positions between the training users."""
        count, seed = whole("count", count, 1), whole("seed", seed, 0)
        return self._coverage.draw_positions(count, seed, first)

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
        channels = self.generator.channels(self._weights, keys, local, self._steps(steps))
        channels = to_order(self.site, channels, antenna_order or self.site.antenna_order)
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
        local = self.site_map.to_local(as_positions("positions", positions))
        per_position = 1 if draws is None else whole("draws", draws, 1)
        compute = self._sampler(seed, steps, antenna_order)
        whole("first + the number of positions", whole("first", first, 0) + len(local), 1)

        def batch(numbers: Integer[np.ndarray, " batch"]) -> Channels:
            row, draw = np.divmod(numbers, per_position)
            return compute(first + row, draw, local[row])

        total = len(local) * per_position
        channels = in_batches(
            batch, total, self.full_batch, lambda n: on_progress(n // per_position)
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
        size, compute = (
            whole("batch_size", batch_size, 1),
            self._sampler(seed, steps, antenna_order),
        )

        def batch(start: int) -> tuple[Channels, np.ndarray]:
            positions = self.draw_positions(size, seed=seed, first=start % 2**32)
            rows = start + np.arange(size)
            return compute(rows, 0 * rows, self.site_map.to_local(positions)), positions

        starts = itertools.count(whole("first", first, 0), size)
        # JAX computes in the background, so the next batch is made while this one is used.
        return (current for current, _ in itertools.pairwise(map(batch, starts)))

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
        settings = self._steps(steps), antenna_order or self.site.antenna_order

        def one(seed: Array, row: Array, position: Array) -> Array:
            rows = row[None], 0 * row[None], site_map.to_local(position[None])
            return self._batch((self._weights, seed), rows, settings)[0]

        return RowFunction(one, jax.ShapeDtypeStruct((int(site_map.coordinates),), np.float32))

    def _steps(self, steps: int | None) -> int:
        return self.generator.steps if steps is None else whole("steps", steps, 1)

    def _sampler(
        self, seed: int, steps: int | None, antenna_order: str | None
    ) -> Callable[[np.ndarray, np.ndarray, np.ndarray], Channels]:
        """From the numbers of rows and of draws, and local positions."""
        shared = self._weights_everywhere, np.uint32(whole("seed", seed, 0))
        settings = self._steps(steps), antenna_order or self.site.antenna_order
        return lambda rows, draws, local: self._compiled_batch(
            shared, (rows.astype(np.uint32), draws.astype(np.uint32), local), settings
        )

    def _batch(
        self, shared: tuple[Any, Array], rows: tuple[Array, Array, Any], settings: tuple[int, str]
    ) -> Channels:
        (weights, seed), (numbers, draws, local), (steps, order) = shared, rows, settings
        keys = jax.vmap(draw_key, (None, 0, 0))(seed, numbers, draws)
        return to_order(self.site, self.generator.channels(weights, keys, local, steps), order)
