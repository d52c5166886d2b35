"""A trained site model, and its compiled sampler."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Integer, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.data.dataset import as_positions
from jchgen.radio.antenna_order import to_order
from jchgen.site.codec import Channels, Local
from jchgen.site.coverage import Coverage
from jchgen.site.stored import Blueprint
from jchgen.training.inference import draw_key, fingerprint, full_batch, in_batches, whole
from jchgen.training.run_folder import Checkpoints
from jchgen.training.step import Variables


class SiteModel:
    def __init__(self, blueprint: Blueprint, variables: Variables) -> None:
        self.config, self.site, self.site_map = blueprint.config, blueprint.site, blueprint.site_map
        self.generator = blueprint.generator
        self._weights = self.generator.prepare(variables)
        self._compiled_batch = jax.jit(self._batch, static_argnames=("steps", "order"))
        self.full_batch = full_batch(self.generator.activations)

    @classmethod
    def load(cls, run: Path) -> "SiteModel":
        blueprint = Blueprint.read(run)
        shapes = jax.eval_shape(blueprint.generator.initialise, jax.random.key(0))
        return cls(blueprint, Checkpoints(run).load_weights(shapes))

    def with_variables(self, variables: Variables) -> "SiteModel":
        """The same model at other weights, which shares this one's compiled code."""
        other = copy.copy(self)
        other._weights = self.generator.prepare(variables)
        return other

    def fingerprint(self) -> str:
        return fingerprint((self._weights, self.site_map))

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
        steps, seed = self._steps(steps), whole("seed", seed, 0)
        whole("first + the number of positions", whole("first", first, 0) + len(local), 1)

        order = antenna_order or self.site.antenna_order

        def batch(numbers: Integer[np.ndarray, " batch"]) -> Channels:
            row, draw = np.divmod(numbers, per_position)
            ids = np.column_stack([first + row, draw]).astype(np.uint32)
            return self._compiled_batch(
                self._weights, np.uint32(seed), ids, local[row], steps, order
            )

        total = len(local) * per_position
        channels = in_batches(
            batch, total, self.full_batch, lambda n: on_progress(n // per_position)
        )
        return channels if draws is None else channels.reshape(-1, draws, *channels.shape[1:])

    def _steps(self, steps: int | None) -> int:
        return self.generator.steps if steps is None else whole("steps", steps, 1)

    def _batch(
        self,
        weights: Any,
        seed: Integer[Array, ""],
        numbers: Integer[Array, "batch 2"],
        local: Local,
        steps: int,
        order: str,
    ) -> Channels:
        keys = jax.vmap(draw_key, (None, 0, 0))(seed, *numbers.T)
        return to_order(self.site, self.generator.channels(weights, keys, local, steps), order)
