"""A trained site model, and its compiled sampler."""

import copy
import hashlib
import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Integer, Key, PRNGKeyArray
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.data.dataset import as_positions
from jchgen.radio.panels import Site
from jchgen.site import stored
from jchgen.site.codec import Channels, Codec, Local
from jchgen.site.config import SiteConfig
from jchgen.training.config import compute_dtype, on_cpu
from jchgen.training.run_folder import Checkpoints
from jchgen.training.step import Variables

# Values in the widest layer of a full batch: what a CPU's caches hold, or what fills a GPU.
BATCH_VALUES = {"cpu": 2**20, "accelerator": 2**27}
BATCH_SIZE_RATIO = 16
BATCHES_IN_FLIGHT = 2


def initial_variables(config: SiteConfig, codec: Codec, key: PRNGKeyArray) -> Variables:
    image, times = jnp.zeros((1, *codec.image_shape)), jnp.zeros((1, config.method.time_inputs))
    return dict(config.network.build(jnp.float32).init(key, image, times, jnp.zeros((1, 3))))


class SiteModel:
    def __init__(self, config: SiteConfig, codec: Codec, variables: Variables) -> None:
        self.config, self.codec = config, codec
        self._network, self._weights = self._prepare(variables)
        self._compiled_batch = jax.jit(self._batch, static_argnames="steps")
        values = BATCH_VALUES["cpu" if on_cpu() else "accelerator"]
        rows = values // config.network.activations(codec.image_shape)
        self.full_batch = 1 << max(rows.bit_length() - 1, 0)

    @classmethod
    def load(cls, run: Path) -> "SiteModel":
        config, codec = stored.read_config_and_codec(run)
        shapes = jax.eval_shape(partial(initial_variables, config, codec), jax.random.key(0))
        return cls(config, codec, Checkpoints(run).load_weights(shapes))

    def with_variables(self, variables: Variables) -> "SiteModel":
        """The same model at other weights, which shares this one's compiled code."""
        other = copy.copy(self)
        other._weights = self._prepare(variables)[1]
        return other

    @property
    def site(self) -> Site:
        return self.codec.site

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in jax.tree.leaves((self._weights, self.codec.site_map)):
            digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()[:16]

    def draw_positions(
        self, count: int, *, seed: int = 0, first: int = 0
    ) -> Float[np.ndarray, "count coordinates"]:
        """Random positions over the area that the training users cover."""
        count, seed = _whole("count", count, 1), _whole("seed", seed, 0)
        return self.codec.site_map.draw_positions(count, seed, first)

    def generate(
        self,
        key: PRNGKeyArray,
        positions: Float[Array, "*batch coordinates"],
        steps: int | None = None,
    ) -> Complex[Array, "*batch ue bs"]:
        """The pure form of `sample`, for `jit` and `vmap`: one channel per position."""
        local = jnp.asarray(self.codec.site_map.to_local(positions)).reshape(-1, 3)
        keys = jax.random.split(key, len(local))
        channels = self._channels(self._weights, keys, local, self._steps(steps))
        return channels.reshape(*positions.shape[:-1], *self.site.channel_shape)

    def sample(
        self,
        positions: ArrayLike,
        *,
        draws: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        first: int = 0,
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> Complex[np.ndarray, "n *draws ue bs"]:
        """Channels at `positions` [N, 2 or 3]: [N, ue, bs], or [N, draws, ue, bs].

        A channel depends on the seed, the number of its draw and the number of its position, which
        counts from `first`. So a long list can be sampled in pieces.
        """
        local = self.codec.site_map.to_local(as_positions("positions", positions))
        per_position = 1 if draws is None else _whole("draws", draws, 1)
        steps, seed = self._steps(steps), _whole("seed", seed, 0)
        _whole("first + the number of positions", _whole("first", first, 0) + len(local), 1)
        total = len(local) * per_position
        size = self._batch_size(total)
        channels = np.empty((total, *self.site.channel_shape), np.complex64)

        in_flight: deque[tuple[int, Channels]] = deque()
        for start in range(0, total, size):
            row, draw = np.divmod(np.arange(start, start + size).clip(max=total - 1), per_position)
            numbers = np.column_stack([first + row, draw]).astype(np.uint32)
            batch = self._compiled_batch(self._weights, np.uint32(seed), numbers, local[row], steps)
            batch.copy_to_host_async()
            in_flight.append((start, batch))
            while len(in_flight) > (BATCHES_IN_FLIGHT if start + size < total else 0):
                at, batch = in_flight.popleft()
                channels[at : at + size] = np.asarray(batch)[: total - at]
                on_progress(min(at + size, total) // per_position)
        return channels if draws is None else channels.reshape(-1, draws, *channels.shape[1:])

    def _batch_size(self, total: int) -> int:
        """One of a few sizes, so that a new count seldom needs compiling, and pads little."""
        size = self.full_batch
        while size > 1 and total <= size // 4:
            size = max(size // BATCH_SIZE_RATIO, 1)
        return size

    def _steps(self, steps: int | None) -> int:
        return self.config.method.steps if steps is None else _whole("steps", steps, 1)

    def _prepare(self, variables: Variables) -> tuple[nn.Module, Variables]:
        return self.config.network.for_sampling(variables, compute_dtype(self.config.precision))

    def _batch(
        self,
        weights: Variables,
        seed: Integer[Array, ""],
        numbers: Integer[Array, "batch 2"],
        local: Local,
        steps: int,
    ) -> Channels:
        def key_of(row: Integer[Array, ""], draw: Integer[Array, ""]) -> PRNGKeyArray:
            return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), row), draw)

        return self._channels(weights, jax.vmap(key_of)(*numbers.T), local, steps)

    def _channels(
        self, weights: Variables, keys: Key[Array, " batch"], local: Local, steps: int
    ) -> Channels:
        def randomness(key: PRNGKeyArray) -> tuple[Array, Array]:
            noise_key, turn_key = jax.random.split(key)
            return jax.random.normal(noise_key, self.codec.image_shape), jax.random.uniform(
                turn_key
            )

        noise, turn = jax.vmap(randomness)(keys)
        network: Any = partial(self._network.apply, weights)
        images = self.config.method.sample(network, noise, self.codec.condition(local), steps)
        return self.codec.decode(images, local, turn)


def _whole(name: str, value: int, least: int) -> int:
    if not least <= operator.index(value) < 2**32:
        raise UserError(f"{name} is {value}, and must be from {least} to {2**32 - 1:,}.")
    return int(value)
