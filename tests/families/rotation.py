"""A whole family of predictors, and a config of it: the last frame turns at one learned rate."""

from dataclasses import dataclass

import jax.numpy as jnp

from jchgen.forecast.config import ForecastConfig
from jchgen.forecast.family import ForecastFamily
from jchgen.training.config import Optimizer


@dataclass(frozen=True, kw_only=True)
class RotationConfig(ForecastConfig):
    kind: str = "rotation"


class Rotation(ForecastFamily):
    config: RotationConfig

    def activations(self, draws):
        return 2**14 * draws

    def initialise(self, key):
        return {"params": {"radians": jnp.zeros(())}}

    def loss(self, variables, key, history, future):
        missed = self.forecast(variables, None, history, self.config.horizon, None)[:, 0] - future
        error = (missed.real**2 + missed.imag**2).mean()
        return error, ({"error": error}, {})

    def forecast(self, weights, keys, history, horizon, steps):
        turns = jnp.exp(1j * weights["params"]["radians"] * jnp.arange(1, horizon + 1))
        future = history[:, None, -1:] * turns[None, None, :, None, None]
        return future if keys is None else future.repeat(keys.shape[1], axis=1)


config = RotationConfig(
    history=4,
    horizon=2,
    snr_db=(40.0, 40.0),
    steps=100,
    batch_size=4,
    validations=1,
    optimizer=Optimizer(0.05, decay="cosine"),
)
