"""The beam aligner of the site paper: learned probing beams, then a beam for each side."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

HIDDEN_PER_ANTENNA = 5

Channels = Complex[Array, "batch ue bs"]


class Aligner(nn.Module):
    probes: int

    @nn.compact
    def __call__(
        self, channels: Channels, noise: Complex[Array, "batch probes"]
    ) -> tuple[Complex[Array, "batch ue"], Complex[Array, "batch bs"]]:
        """The beams of UE and BS. `noise` is what each probe receives besides the channel."""
        _, ue, bs = channels.shape
        combiners, precoders = (
            _constant_modulus(self.param(name, nn.initializers.normal(0.1), (self.probes, 2 * n)))
            for name, n in (("combiners", ue), ("precoders", bs))
        )
        pairs = (combiners.conj()[:, :, None] * precoders[:, None]).reshape(self.probes, -1)
        received = _product(channels.reshape(-1, ue * bs), pairs.T) + noise
        power = received.real**2 + received.imag**2  # eq. 24
        # Path gains span 100 dB and more, and say nothing of direction.
        features = power / jnp.mean(power, axis=1, keepdims=True)

        def beam(antennas: int) -> Complex[Array, "batch antennas"]:
            x = features
            for _ in range(2):
                x = nn.relu(nn.Dense(HIDDEN_PER_ANTENNA * antennas)(x))
            return _constant_modulus(nn.Dense(2 * antennas, bias_init=nn.initializers.normal())(x))

        return beam(ue), beam(bs)


def beamforming_gain(
    channels: Channels, ue: Complex[Array, "batch ue"], bs: Complex[Array, "batch bs"]
) -> Float[Array, " batch"]:
    through = jnp.sum(ue.conj() * jnp.sum(channels * bs[:, None], axis=2), axis=1)
    return through.real**2 + through.imag**2


def _constant_modulus(halves: Float[Array, "rows halves"]) -> Complex[Array, "rows antennas"]:
    """Unit-norm beams that a phase shifter can make, from real and then imaginary parts."""
    real, imag = jnp.split(halves, 2, axis=1)
    scale = jax.lax.rsqrt((real**2 + imag**2 + 1e-20) * real.shape[1])
    return jax.lax.complex(real * scale, imag * scale)


def _product(a: Complex[Array, "n m"], b: Complex[Array, "m k"]) -> Complex[Array, "n k"]:
    """As one real product, which XLA makes several times faster."""
    right = jnp.block([[b.real, b.imag], [-b.imag, b.real]])
    left = jnp.concatenate([a.real, a.imag], axis=1)
    return jax.lax.complex(*jnp.split(jnp.matmul(left, right, precision="highest"), 2, axis=1))
