"""A whole family of site models, and a config of it: Rayleigh fading at one learned power."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jchgen.data.pipeline import Feed
from jchgen.site.config import SiteConfig
from jchgen.site.family import SiteFamily
from jchgen.training.config import Optimizer
from jchgen.training.step import Objective


@dataclass(frozen=True, kw_only=True)
class RayleighConfig(SiteConfig):
    kind: str = "rayleigh"
    first_guess_db: float = 0.0


class Rayleigh(SiteFamily):
    config: RayleighConfig
    activations = 1024

    def initialise(self, key):
        return {"params": {"power_db": jnp.float32(self.config.first_guess_db)}}

    def objective(self, index, rows):
        def loss(variables, key, batch):
            power_db = 10 * jnp.log10((abs(batch["channels"]) ** 2).mean())
            error = (variables["params"]["power_db"] - power_db) ** 2
            return error, ({"error": error}, {})

        feed = Feed(index, rows, dict, self.config.batch_size, self.config.seed)
        return Objective(self.initialise, loss), feed, len(rows)

    def channels(self, weights, keys, local, steps):
        fading = jax.vmap(lambda key: jax.random.normal(key, self.site.channel_shape, "F"))(keys)
        return 10 ** (weights["params"]["power_db"] / 20) * fading


config = RayleighConfig(steps=100, validations=1, optimizer=Optimizer(2.0, decay="cosine"))
