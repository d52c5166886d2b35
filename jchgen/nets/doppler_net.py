"""The fast predictor's network. It estimates Doppler spectra, and a Wiener filter does the rest.

It works on a grid of cells, beams × delay taps, and has the same weights at every cell:

1. Each stage corrects a cell's spectrum, from how well it explains the history and from the cells
   around it. Untrained, that is a damped maximum-likelihood update.
2. A path leaks into the cells next to its own, so their amplitudes are correlated. A last layer
   estimates by how much, and corrects the filter for it to first order.
3. A head scales the filter's posterior spread, for each cell and frame.

It sees only powers and relative phases, so it is exactly equivariant to a common phase.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le, MultipleOf
from jaxtyping import Array, Complex, Float

from jchgen.base.settings import Count
from jchgen.nets.wiener_layer import (
    Amplitudes,
    Band,
    Coefficients,
    PerCell,
    Spectrum,
    Wiener,
    dot,
    exact_product,
    settled,
    total,
)

Features = Float[Array, "batch beams taps width"]
Future = Complex[Array, "batch beams taps horizon"]

BEAMS, TAPS = 1, 2
NEIGHBOURS = [(axis, offset) for axis in (BEAMS, TAPS) for offset in (1, -1, 2, -2)]
LOG_SPECTRUM_RANGE = (-16.0, 4.0)
# An SNR of 33 dB. Cleaner input would be unlike any in training, and can derail the spectrum.
NOISE_FLOOR = 5e-4
zeros = nn.initializers.zeros


@dataclass(frozen=True)
class DopplerNet:
    width: Annotated[Count, MultipleOf(2)] = 64
    """Features per cell."""
    stages: Count = 2
    """Corrections of the Doppler spectrum."""
    bins: Annotated[int, Ge(8), Le(512)] = 48
    """Doppler bins. About 10 × max-doppler × history are needed."""
    max_doppler: Annotated[float, Ge(0.01), Le(0.4)] = 0.15
    """The largest Doppler shift, in cycles per frame: speed × frame period ÷ wavelength."""


class Posterior(NamedTuple):
    mean: Future
    spread: Float[Array, "batch beams taps horizon"]
    """The learned factor on `deviation`."""
    wiener: Wiener
    scale: PerCell

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """Of the standard normals that one draw of one sequence takes."""
        return (*self.mean.shape[1:-1], 2, sum(self.wiener.band.atoms.shape))

    def deviation(self, normal: Float[Array, "batch beams taps 2 noise"]) -> Future:
        """A whole trajectory's departure from the mean."""
        return self.wiener.band.extrapolate(self.wiener.deviation(normal)) * self.scale


class DopplerModule(nn.Module):
    settings: DopplerNet
    horizon: int
    dtype: Any

    @nn.compact
    def __call__(self, series: Complex[Array, "batch beams taps history"]) -> Posterior:
        settings, frames = self.settings, series.shape[-1]
        dense = partial(nn.Dense, settings.width, dtype=self.dtype)
        band = Band(settings.max_doppler, settings.bins, frames, self.horizon)
        x, noise = band.project(series)
        # The mean over cells is far more exact, unless this cell is clearly noisier than the rest.
        noise = jnp.maximum(noise.mean(axis=(BEAMS, TAPS), keepdims=True), 0.6 * noise)
        noise = jnp.maximum(noise, NOISE_FLOOR)
        power = (total(dot(x, x)) + noise) / frames
        x, noise = x * jax.lax.rsqrt(power)[..., None], noise / power

        matched = exact_product(x, band.atoms) / frames
        periodogram = dot(matched, matched)
        levels = jnp.log(jnp.concatenate([power, noise], axis=-1)) / 2
        features = dense(name="levels")(levels) + dense(name="periodogram")(2 * periodogram**0.5)
        spectrum = _pooled(periodogram, power) + periodogram + 1e-3
        log_spectrum = jnp.log(spectrum / total(spectrum))
        for number in range(settings.stages):
            wiener = Wiener.factorise(band, jnp.exp(log_spectrum), noise)
            stage = SpectrumStage(self.dtype, name=f"stage{number}")
            features, log_spectrum = stage(features, log_spectrum, wiener, x, power)

        spectrum = jnp.exp(log_spectrum)
        wiener = Wiener.factorise(band, spectrum, noise)
        correlation = wiener.correlate(x)
        features, leaked = Leakage(self.dtype, name="leakage")(
            features, wiener.spectrum, correlation
        )
        # The first term is zero. It carries the exact gradient of the filter in the spectrum.
        change = (spectrum - wiener.spectrum)[..., None, :] * correlation + leaked
        amplitudes = wiener.spectrum[..., None, :] * correlation + wiener.unobserved(
            settled(change)
        )

        hidden = nn.silu(dense(name="spread_hidden")(_norm(jax.lax.stop_gradient(features))))
        log_spread = nn.Dense(self.horizon, kernel_init=zeros, name="spread")(hidden)
        spread, scale = jnp.exp(2 * jnp.tanh(log_spread / 2)), power**0.5
        return Posterior(band.extrapolate(amplitudes) * scale, spread, wiener, scale)


class SpectrumStage(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(
        self,
        features: Features,
        log_spectrum: Spectrum,
        wiener: Wiener,
        x: Coefficients,
        power: PerCell,
    ) -> tuple[Features, Spectrum]:
        width = features.shape[-1]
        dense = partial(nn.Dense, dtype=self.dtype)
        correlation = wiener.correlate(x)
        # Above 1 where the history has more power than the spectrum allows for.
        ratio = dot(correlation, correlation) / wiener.expected_correlation()
        updated = settled(wiener.spectrum * ratio)
        log_ratio, log_pooled = settled(
            (jnp.log(ratio + 0.05), jnp.log(_pooled(updated, power) + 1e-4))
        )
        features += 0.3 * dense(width, name="ratio")(log_ratio)
        features += 0.6 * dense(width, name="updated")(3 * updated**0.5)
        features += 0.6 * dense(width, name="pooled")(log_pooled / 4 + 1)

        own, weight = _norm(features), power**0.5
        sides = [
            _beside(dense(width // 2, name=f"side{axis}")(own), axis) for axis in (BEAMS, TAPS)
        ]
        hidden = dense(2 * width, name="hidden")(own + jnp.concatenate(sides, axis=-1) / 2)
        for name, axes in (("tap", BEAMS), ("beam", TAPS), ("grid", (BEAMS, TAPS))):
            mean = (own * weight).sum(axes, keepdims=True) / weight.sum(axes, keepdims=True)
            hidden += dense(2 * width, name=f"whole_{name}")(mean)
        features += dense(width, name="residual")(nn.silu(hidden))

        head = partial(nn.Dense, kernel_init=zeros)
        free = head(log_spectrum.shape[-1], name="free")(_norm(features))
        trust, borrow = jnp.split(head(2, name="blend")(_norm(features)), 2, axis=-1)
        step = free + (0.7 + trust) * log_ratio + (0.3 + borrow / 2) * (log_pooled - log_spectrum)
        return features, (log_spectrum + step).clip(*LOG_SPECTRUM_RANGE)


class Leakage(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(
        self, features: Features, spectrum: Spectrum, correlation: Amplitudes
    ) -> tuple[Features, Amplitudes]:
        """The amplitudes that a cell's neighbours suggest for it."""
        dense = partial(nn.Dense, features.shape[-1], dtype=self.dtype)
        scale = (spectrum**0.5)[..., None, :]
        own = scale * correlation  # in standard deviations of the prior
        own = settled(own * jax.lax.rsqrt(1 + dot(own, own) / 16)[..., None, :])
        others = settled([_shifted(own, axis, offset) for axis, offset in NEIGHBOURS])
        own_power, powers = dot(own, own), [dot(other, other) for other in others]
        products = [dot(own, other) for other in others]
        coherence = jnp.concatenate(
            [
                total(product * spectrum)
                * jax.lax.rsqrt(total(own_power * spectrum) * total(power * spectrum) + 1e-9)
                for product, power in zip(products, powers, strict=True)
            ],
            axis=-1,
        )
        hidden = dense(name="hidden")(_norm(features)) + dense(name="coherence")(2 * coherence)
        features += dense(name="residual")(nn.silu(hidden))

        count = len(NEIGHBOURS)
        gains = nn.Dense(3 * count + 2, kernel_init=zeros, name="gains")(_norm(features))
        steady = gains[..., :count] + gains[..., count : 2 * count] * coherence
        shrink = gains[..., -1:] + gains[..., -2:-1] * own_power / (own_power + 1)
        leaked = shrink[..., None, :] * own
        for number, other in enumerate(others):
            agreement = 2 * products[number] / (own_power + powers[number] + 0.1)
            gain = steady[..., number, None] + gains[..., 2 * count + number, None] * agreement
            leaked += (gain * jax.lax.rsqrt(1 + gain**2))[..., None, :] * other
        return features, scale * leaked


def _norm(features: Features) -> Features:
    """RMS normalisation, in float32."""
    features = features.astype(jnp.float32)
    return features * jax.lax.rsqrt(total(features**2) / features.shape[-1] + 1e-6)


def _beside(values: Array, axis: int) -> Array:
    """The sum over both neighbours. Beams and taps wrap around."""
    return jnp.roll(values, 1, axis) + jnp.roll(values, -1, axis)


def _pooled(spectrum: Spectrum, power: PerCell) -> Spectrum:
    """The spectrum of the 3×3 cells around each, in that cell's units."""
    along_beams = settled(spectrum * power + _beside(spectrum * power, BEAMS) / 2)
    return (along_beams + _beside(along_beams, TAPS) / 2) / (4 * power)


def _shifted(values: Amplitudes, axis: int, offset: int) -> Amplitudes:
    """A centred Fourier transform of even length changes sign where it wraps around."""
    size = values.shape[axis]
    wraps = (np.arange(size) - offset) // size
    sign = np.where(wraps * (size - 1) % 2, -1, 1).astype(np.float32)
    return jnp.roll(values, offset, axis) * sign.reshape(-1, *[1] * (values.ndim - axis - 1))
