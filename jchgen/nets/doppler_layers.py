"""Layers that estimate Doppler spectra on grids of beams × delay taps, alike at every cell.

They see only powers and relative phases, so they are exactly equivariant to a common phase.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jchgen.base.devices import on_cpu
from jchgen.nets.hermitian import settled
from jchgen.nets.wiener_layer import Amplitudes, PerCell, Spectrum, total

# The beams share one axis, as XLA's CPU back end crashes on sums over arrays of 8 axes.
Features = Float[Array, "grids beams taps width"]

BEAMS, TAPS = CELLS = 1, 2
LONGEST_PRODUCT = 64
LOG_SPECTRUM_RANGE = (-16.0, 4.0)
zeros = nn.initializers.zeros


class Layout(NamedTuple):
    """Of the cells, the slowest axis first. All but the polarisations wrap around."""

    polarisations: int
    rows: int
    columns: int
    taps: int

    def shifted(
        self, values: Array, axis: str, offsets: Sequence[int], signed: bool = False
    ) -> list[Array]:
        """As slices of one rimmed array, which XLA's CPU loops read fastest.

        A centred Fourier transform of even length is `signed`: it flips where it wraps around.
        """
        size, rim = getattr(self, axis), max(map(abs, offsets))
        wraps, index = np.divmod(np.arange(-rim, size + rim), size)
        rimmed = self._lines(values, axis)[:, index]
        if signed:
            rimmed *= np.where(wraps * (size - 1) % 2, -1, 1).astype(np.float32)[None, :, None]
        return [rimmed[:, rim - by :][:, :size].reshape(values.shape) for by in offsets]

    def beside(self, values: Array, axis: str) -> Array:
        """The sum over both neighbours."""
        size, lines = getattr(self, axis), self._lines(values, axis)
        if not on_cpu() or size > LONGEST_PRODUCT:
            return jnp.add(*self.shifted(values, axis, (1, -1)))
        # A product is not fused, so the loop that takes the sum stays vectorised.
        ring = np.roll(np.eye(size, dtype=lines.dtype), 1, axis=0)
        rings = jnp.broadcast_to(ring + ring.T, (len(lines), size, size))
        return (rings @ lines).reshape(values.shape)

    def other_polarisation(self, values: Array) -> Array:
        return jnp.roll(values, values.shape[BEAMS] // 2, BEAMS)

    def beside_beams(self, values: Array) -> Array:
        if self.rows == 1:
            return self.beside(values, "columns")
        return (self.beside(values, "columns") + self.beside(values, "rows")) / 2

    def pooled(self, spectrum: Spectrum, power: PerCell) -> Spectrum:
        """The spectrum of the cells around each, in that cell's units."""
        absolute = spectrum * power
        if self.polarisations > 1:
            share = power / (power + self.other_polarisation(power))
            absolute = share * (absolute + self.other_polarisation(absolute))
        along_beams = settled(absolute + self.beside_beams(absolute) / 2)
        return (along_beams + self.beside(along_beams, "taps") / 2) / (4 * power)

    def _lines(self, values: Array, axis: str) -> Float[Array, "lines size rest"]:
        rest = math.prod(self[self._fields.index(axis) + 1 :]) * values.shape[-1]
        return values.reshape(-1, getattr(self, axis), rest)


class SpectrumStage(nn.Module):
    """Corrects a cell's spectrum, from how well it explains the history and from the cells around.

    Untrained, that is a damped maximum-likelihood update.
    """

    layout: Layout
    dtype: Any

    @nn.compact
    def __call__(
        self, features: Features, log_spectrum: Spectrum, surprise: Spectrum, power: PerCell
    ) -> tuple[Features, Spectrum]:
        layout, width = self.layout, features.shape[-1]
        dense = partial(nn.Dense, dtype=self.dtype)
        updated = settled(jnp.exp(jax.lax.stop_gradient(log_spectrum)) * surprise)
        log_ratio, log_pooled = settled(
            (jnp.log(surprise + 0.05), jnp.log(layout.pooled(updated, power) + 1e-4))
        )
        features += 0.3 * dense(width, name="ratio")(log_ratio)
        features += 0.6 * dense(width, name="updated")(3 * updated**0.5)
        features += 0.6 * dense(width, name="pooled")(log_pooled / 4 + 1)

        own, weight = norm(features), power**0.5
        beams, taps = (dense(width // 2, name=f"side{number}")(own) for number in (1, 2))
        sides = jnp.concatenate([layout.beside_beams(beams), layout.beside(taps, "taps")], axis=-1)
        hidden = dense(2 * width, name="hidden")(own + sides / 2)
        for name, axes in (("tap", BEAMS), ("beam", TAPS), ("grid", CELLS)):
            hidden += dense(2 * width, name=f"whole_{name}")(mean_over(axes, own, weight))
        features += dense(width, name="residual")(nn.silu(hidden))

        head = partial(nn.Dense, kernel_init=zeros)
        free = head(log_spectrum.shape[-1], name="free")(norm(features))
        trust, borrow = jnp.split(head(2, name="blend")(norm(features)), 2, axis=-1)
        step = free + (0.7 + trust) * log_ratio + (0.3 + borrow / 2) * (log_pooled - log_spectrum)
        return features, (log_spectrum + step).clip(*LOG_SPECTRUM_RANGE)


class Leakage(nn.Module):
    """A path leaks into the cells next to its own, so their amplitudes are correlated."""

    layout: Layout
    dtype: Any
    axes: Sequence[str] = ("columns", "taps")
    offsets: Sequence[int] = (1, -1, 2, -2)

    @nn.compact
    def __call__(
        self, features: Features, spectrum: Spectrum, correlation: Amplitudes
    ) -> tuple[Features, Amplitudes]:
        """The amplitudes that a cell's neighbours suggest for it."""
        dense = partial(nn.Dense, features.shape[-1], dtype=self.dtype)
        scale = spectrum**0.5
        own = [scale * correlation[..., plane, :] for plane in (0, 1)]  # in the prior's deviations
        softer = jax.lax.rsqrt(1 + _dot(own, own) / 16)
        own = settled([plane * softer for plane in own])
        others = [
            other
            for axis in self.axes
            for other in zip(
                *(self.layout.shifted(x, axis, self.offsets, True) for x in own), strict=True
            )
        ]
        own_power, powers = _dot(own, own), [_dot(other, other) for other in others]
        products = [_dot(own, other) for other in others]
        coherence = jnp.concatenate(
            [
                total(product * spectrum)
                * jax.lax.rsqrt(total(own_power * spectrum) * total(power * spectrum) + 1e-9)
                for product, power in zip(products, powers, strict=True)
            ],
            axis=-1,
        )
        hidden = dense(name="hidden")(norm(features)) + dense(name="coherence")(2 * coherence)
        features += dense(name="residual")(nn.silu(hidden))

        count = len(others)
        gains = nn.Dense(3 * count + 2, kernel_init=zeros, name="gains")(norm(features))
        steady = gains[..., :count] + gains[..., count : 2 * count] * coherence
        shrink = gains[..., -1:] + gains[..., -2:-1] * own_power / (own_power + 1)
        leaked = [shrink * plane for plane in own]
        for number, other in enumerate(others):
            agreement = 2 * products[number] / (own_power + powers[number] + 0.1)
            gain = steady[..., number, None] + gains[..., 2 * count + number, None] * agreement
            gain *= jax.lax.rsqrt(1 + gain**2)
            leaked = [so_far + gain * plane for so_far, plane in zip(leaked, other, strict=True)]
        return features, jnp.stack([scale * plane for plane in leaked], axis=-2)


def _dot(a: Sequence[Array], b: Sequence[Array]) -> Array:
    """Re(a·b*), of real and imaginary parts."""
    return a[0] * b[0] + a[1] * b[1]


def norm(features: Features) -> Features:
    """RMS normalisation, in float32."""
    features = features.astype(jnp.float32)
    return features * jax.lax.rsqrt(total(features**2) / features.shape[-1] + 1e-6)


def mean_over(axes: int | tuple[int, ...], values: Array, weight: PerCell) -> Array:
    return (values * weight).sum(axes, keepdims=True) / weight.sum(axes, keepdims=True)
