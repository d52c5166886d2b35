"""A network that turns noise into a beamspace image, by diffusion, flow matching or MeanFlow."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key, PRNGKeyArray

from jchgen.base.devices import compute_dtype, on_cpu
from jchgen.data.dataset import Columns
from jchgen.methods.interface import Loss, Network
from jchgen.nets.layers import prepared
from jchgen.site.codec import Channels, Codec, Local
from jchgen.site.config import SiteConfig
from jchgen.training.step import Objective, Variables

NETWORK_PARTS = ("body", "embed_times", "embed_condition")
UNROLL = 5


class FlowGenerator:
    tables = ()

    def __init__(self, config: SiteConfig, codec: Codec) -> None:
        self._config, self.codec = config, codec
        self._sampling = config.network.build(compute_dtype(config.precision), folded=True)
        self.name = f"{config.network.kind}, {config.method.kind}"
        self.steps = config.method.steps
        self.activations = config.network.activations(codec.image_shape)

    def initialise(self, key: PRNGKeyArray) -> Variables:
        return dict(self._config.network.build(jnp.float32).init(key, *self._example()))

    def prepare(self, variables: Variables) -> Variables:
        shapes = jax.eval_shape(self._example)  # computing it would compile at every load
        return prepared(self._sampling, self._config.network.fold(variables), *shapes)

    def _example(self) -> tuple[Array, Array, Array]:
        image = jnp.zeros((1, *self.codec.image_shape))
        times = jnp.zeros((1, self._config.method.time_inputs))
        return image, times, self.codec.condition(jnp.zeros((1, 3)))

    def channels(
        self, weights: Variables, keys: Key[Array, " batch"], local: Local, steps: int
    ) -> Channels:
        def randomness(key: PRNGKeyArray) -> tuple[Array, Array]:
            noise_key, turn_key = jax.random.split(key)
            noise = jax.random.normal(noise_key, self.codec.image_shape)
            return noise, jax.random.uniform(turn_key)

        noise, turn = jax.vmap(randomness)(keys)
        apply: Any = partial(self._sampling.apply, weights)
        parts = {name: partial(apply, method=name) for name in NETWORK_PARTS}
        # On an accelerator, a step's end and the next one's start then share a kernel.
        network = Network(**parts, unroll=UNROLL if not on_cpu() and steps % UNROLL == 0 else 1)
        images = self._config.method.sample(network, noise, self.codec.condition(local), steps)
        return self.codec.decode(images, local, turn)

    def to_batch(self, samples: Columns) -> Columns:
        local = self.codec.site_map.to_local(samples["positions"])
        return {"channels": samples["channels"], "local": local}

    def objective(self) -> Objective:
        module = self._config.network.build(compute_dtype(self._config.precision))

        def loss(variables: Variables, key: PRNGKeyArray, batch: dict[str, Array]) -> Loss:
            jitter_key, method_key = jax.random.split(key)
            network: Any = partial(module.apply, variables, training=True, mutable=["batch_stats"])
            images, condition = self.codec.encode(jitter_key, batch["channels"], batch["local"])
            return self._config.method.loss(network, method_key, images, condition)

        return Objective(self.initialise, loss)
