"""A trained site model, and its compiled sampler."""

import copy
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

from jchgen.data.dataset import as_positions
from jchgen.radio.antenna_order import to_order
from jchgen.radio.panels import Site
from jchgen.site import stored
from jchgen.site.codec import Channels, Codec, Local
from jchgen.site.config import SiteConfig
from jchgen.training.config import compute_dtype
from jchgen.training.inference import draw_key, fingerprint, full_batch, in_batches, whole
from jchgen.training.run_folder import Checkpoints
from jchgen.training.step import Variables


def initial_variables(config: SiteConfig, codec: Codec, key: PRNGKeyArray) -> Variables:
    image, times = jnp.zeros((1, *codec.image_shape)), jnp.zeros((1, config.method.time_inputs))
    condition = codec.condition(jnp.zeros((1, 3)))
    return dict(config.network.build(jnp.float32).init(key, image, times, condition))


class SiteModel:
    def __init__(self, config: SiteConfig, codec: Codec, variables: Variables) -> None:
        self.config, self.codec = config, codec
        self._network, self._weights = self._prepare(variables)
        self._compiled_batch = jax.jit(self._batch, static_argnames=("steps", "order"))
        self.full_batch = full_batch(config.network.activations(codec.image_shape))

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
        return fingerprint((self._weights, self.codec.site_map))

    def draw_positions(
        self, count: int, *, seed: int = 0, first: int = 0
    ) -> Float[np.ndarray, "count coordinates"]:
        """Random positions over the area that the training users cover."""
        count, seed = whole("count", count, 1), whole("seed", seed, 0)
        return self.codec.site_map.draw_positions(count, seed, first)

    def generate(
        self,
        key: PRNGKeyArray,
        positions: Float[Array, "*batch coordinates"],
        steps: int | None = None,
        antenna_order: str | None = None,
    ) -> Complex[Array, "*batch ue bs"]:
        """The pure form of `sample`, for `jit` and `vmap`: one channel per position."""
        local = jnp.asarray(self.codec.site_map.to_local(positions)).reshape(-1, 3)
        keys = jax.random.split(key, len(local))
        channels = self._channels(self._weights, keys, local, self._steps(steps))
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
        local = self.codec.site_map.to_local(as_positions("positions", positions))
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
        return self.config.method.steps if steps is None else whole("steps", steps, 1)

    def _prepare(self, variables: Variables) -> tuple[nn.Module, Variables]:
        return self.config.network.for_sampling(variables, compute_dtype(self.config.precision))

    def _batch(
        self,
        weights: Variables,
        seed: Integer[Array, ""],
        numbers: Integer[Array, "batch 2"],
        local: Local,
        steps: int,
        order: str,
    ) -> Channels:
        keys = jax.vmap(draw_key, (None, 0, 0))(seed, *numbers.T)
        return to_order(self.site, self._channels(weights, keys, local, steps), order)

    def _channels(
        self, weights: Variables, keys: Key[Array, " batch"], local: Local, steps: int
    ) -> Channels:
        def randomness(key: PRNGKeyArray) -> tuple[Array, Array]:
            noise_key, turn_key = jax.random.split(key)
            noise = jax.random.normal(noise_key, self.codec.image_shape)
            return noise, jax.random.uniform(turn_key)

        noise, turn = jax.vmap(randomness)(keys)
        network: Any = partial(self._network.apply, weights)
        images = self.config.method.sample(network, noise, self.codec.condition(local), steps)
        return self.codec.decode(images, local, turn)
