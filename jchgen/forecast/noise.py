"""Histories as a receiver has them: at any scale, and with noise."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, PRNGKeyArray

Frames = Complex[Array, "batch frames antennas subcarriers"]


def root_mean_square(history: Frames) -> Float[Array, "batch 1 1 1"]:
    """By way of the peak, as float32 cannot hold the square of a very weak channel."""
    axes = (1, 2, 3)
    peak = jnp.maximum(abs(history.real), abs(history.imag)).max(axes, keepdims=True)
    return peak * jnp.sqrt(
        ((history.real / peak) ** 2 + (history.imag / peak) ** 2).mean(axes, keepdims=True)
    )


@jax.jit
def with_noise(key: PRNGKeyArray, history: Frames, snr_db: tuple[float, float]) -> Frames:
    """Each at an SNR drawn from the range, relative to its own power and not its future's.

    Zeros were not measured, and stay zeros.
    """
    snr_key, noise_key = jax.random.split(key)
    share = jax.random.uniform(snr_key, (len(history), 1, 1, 1))
    level = root_mean_square(history) * 10 ** (-(snr_db[0] + share * (snr_db[1] - snr_db[0])) / 20)
    measured = history != 0
    level /= jnp.sqrt(measured.mean((1, 2, 3), keepdims=True))
    return history + level * measured * jax.random.normal(noise_key, history.shape, jnp.complex64)
