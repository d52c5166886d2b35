"""CRNet, the CSI autoencoder of the site paper's compression task.

Activations are [ue, features, bs, batch]. With 2 to 14 features, convolution kernels leave most of
a processor idle, so each convolution is one product with the banded matrix that it amounts to.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

COMPRESSION = 4
SLOPE = 0.3
MOMENTUM = 0.9
EPSILON = 1e-5
# Past this many BS antennas, a band along them is mostly zeros.
WIDEST_BAND = 64

Maps = Float[Array, "ue features bs batch"]
act = partial(nn.leaky_relu, negative_slope=SLOPE)


def code_size(ue: int, bs: int) -> int:
    """Real values that are fed back."""
    return max(2 * ue * bs // COMPRESSION, 1)


class CrNet(nn.Module):
    angle_delay: bool = False
    """The rows are delay taps, with kernels as long as the columns': CRNet as first published."""

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch ue bs 2"], training: bool = False
    ) -> Float[Array, "batch ue bs 2"]:
        """Values are in [0, 1]."""
        batch, ue, bs, _ = images.shape
        dense = partial(nn.Dense, kernel_init=nn.initializers.xavier_uniform())

        tall, medium = (9, 5) if self.angle_delay else (3, 3)

        def conv(x: Maps, features: int, *kernel: int) -> Maps:
            return ConvNorm(features, kernel)(x, training)

        def block(x: Maps) -> Maps:
            long = conv(act(conv(act(conv(x, 7, 3, 3)), 7, 1, 9)), 7, tall, 1)
            short = conv(act(conv(x, 7, 1, 5)), 7, medium, 1)
            return act(x + conv(jnp.concatenate([long, short], axis=1), 2, 1, 1))

        x = images.transpose(1, 3, 2, 0)
        long = conv(act(conv(act(conv(x, 2, 3, 3)), 2, 1, 9)), 2, tall, 1)
        x = act(conv(act(jnp.concatenate([long, conv(x, 2, 3, 3)], axis=1)), 2, 1, 1))
        code = dense(code_size(ue, bs))(x.reshape(-1, batch).T)
        x = dense(2 * ue * bs)(code).T.reshape(x.shape)
        return nn.sigmoid(block(block(act(conv(x, 2, 5, 5))))).transpose(3, 0, 2, 1)


class ConvNorm(nn.Module):
    """A same-padded convolution without bias, then batch norm."""

    features: int
    kernel: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Maps, training: bool) -> Maps:
        shape = (*self.kernel, x.shape[1], self.features)
        x = convolve(x, self.param("kernel", nn.initializers.xavier_uniform(), shape))
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        variance = self.variable("batch_stats", "variance", jnp.ones, self.features)
        if not training:
            gain = scale * jax.lax.rsqrt(variance.value + EPSILON)
            return x * _each(gain) + _each(bias - mean.value * gain)
        x, *statistics = _normalise(x, scale, bias)
        for kept, new in zip((mean, variance), statistics, strict=True):
            kept.value = MOMENTUM * kept.value + (1 - MOMENTUM) * new
        return x


def convolve(x: Maps, kernel: Float[Array, "height width features outputs"]) -> Maps:
    ue, _, bs, batch = x.shape
    height, width, _, outputs = kernel.shape
    if height == 1 and width > 5 and bs <= WIDEST_BAND:
        band = jnp.einsum("kio,kvb->ovib", kernel[0], _taps(width, bs)).reshape(outputs * bs, -1)
        return jnp.stack([band @ row.reshape(-1, batch) for row in x]).reshape(ue, -1, bs, batch)
    padded = jnp.pad(x, ((0, 0), (0, 0), (width // 2, width // 2), (0, 0)))
    shifted = jnp.stack([padded[:, :, at : at + bs] for at in range(width)])
    band = jnp.einsum("hwio,hvu->vowui", kernel, _taps(height, ue)).reshape(ue * outputs, -1)
    return (band @ shifted.reshape(-1, bs * batch)).reshape(ue, outputs, bs, batch)


def _taps(taps: int, length: int) -> Float[np.ndarray, "taps outputs inputs"]:
    return np.stack([np.eye(length, k=tap - taps // 2, dtype=np.float32) for tap in range(taps)])


def _each(values: Float[Array, " features"]) -> Float[Array, "1 features 1 1"]:
    return values[None, :, None, None]


def _mean(x: Maps) -> Float[Array, " features"]:
    ue, features, bs, batch = x.shape
    weights = jnp.full(bs * batch, 1 / (ue * bs * batch))
    return (x.reshape(ue * features, -1) @ weights).reshape(ue, features).sum(axis=0)


@jax.custom_vjp
def _normalise(x: Maps, scale: Array, bias: Array) -> tuple[Maps, Array, Array]:
    """Also the batch's mean and variance, which carry no gradient."""
    return _normalise_forward(x, scale, bias)[0]


def _normalise_forward(x: Maps, scale: Array, bias: Array) -> tuple[tuple, tuple]:
    mean = _mean(x)
    variance = jnp.maximum(_mean(x * x) - mean**2, 0)
    inverse = jax.lax.rsqrt(variance + EPSILON)
    y = x * _each(scale * inverse) + _each(bias - mean * scale * inverse)
    return (y, mean, variance), (x, scale, mean, inverse)


def _normalise_backward(kept: tuple, cotangents: tuple) -> tuple[Maps, Array, Array]:
    """Two sums over the batch, where automatic differentiation takes four."""
    (x, scale, mean, inverse), dy = kept, cotangents[0]
    plain = _mean(dy)
    along = (_mean(dy * x) - mean * plain) * inverse
    gain = scale * inverse
    slope = gain * along * inverse
    dx = dy * _each(gain) - x * _each(slope) + _each(slope * mean - gain * plain)
    count = x.size // len(mean)
    return dx, along * count, plain * count


_normalise.defvjp(_normalise_forward, _normalise_backward)
