"""Histories as a receiver has them."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jchgen.forecast.config import Frames
from jchgen.forecast.model import root_mean_square


@jax.jit
def with_noise(key: PRNGKeyArray, history: Frames, snr_db: tuple[float, float]) -> Frames:
    """Each at an SNR drawn from the range, relative to its own power and not its future's."""
    snr_key, noise_key = jax.random.split(key)
    share = jax.random.uniform(snr_key, (len(history), 1, 1, 1))
    level = root_mean_square(history) * 10 ** (-(snr_db[0] + share * (snr_db[1] - snr_db[0])) / 20)
    return history + level * jax.random.normal(noise_key, history.shape, jnp.complex64)
