"""The network of the `wiener` family, for one history length, one horizon and one Doppler band.

1. Stages correct each cell's Doppler spectrum, and a Wiener filter gives its forecast.
2. A last layer estimates how paths leak between cells, and corrects the filter for it.
3. A head scales the filter's posterior spread, for each cell and frame.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le, MultipleOf
from jaxtyping import Array, Complex

from jchgen.base.settings import Count
from jchgen.nets.doppler_layers import CELLS, Layout, Leakage, SpectrumStage, norm, zeros
from jchgen.nets.wiener_layer import (
    NOISE_FLOOR,
    Band,
    Posterior,
    Wiener,
    dot,
    exact_product,
    power_of,
    slepian,
    total,
)

SPARE_RANK = 5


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

    def band(self, history: int, horizon: int) -> tuple[Band, Complex[np.ndarray, "order history"]]:
        """Also the basis. The band's rank takes its first rows, and the others hold only noise."""
        rank = min(math.ceil(2 * self.max_doppler * history) + SPARE_RANK, history - 1)
        times = np.arange(history + horizon) - (history - 1) / 2
        dopplers = np.linspace(-self.max_doppler, self.max_doppler, self.bins)
        tones = np.exp(2j * np.pi * np.outer(times, dopplers)).astype(np.complex64)
        basis = slepian(history, self.max_doppler) * (-1j) ** (np.arange(history)[:, None] % 2)
        basis = basis.astype(np.complex64)
        return Band(basis[:rank] @ tones[:history], tones[history:]), basis


class DopplerModule(nn.Module):
    settings: DopplerNet
    horizon: int
    dtype: Any

    @nn.compact
    def __call__(self, series: Complex[Array, "batch beams taps history"]) -> Posterior:
        dense = partial(nn.Dense, self.settings.width, dtype=self.dtype)
        cells, frames = series.shape[:-1], series.shape[-1]
        (band, basis), layout = self.settings.band(frames, self.horizon), Layout(1, 1, *cells[1:])
        inside, outside = jnp.split(exact_product(series, basis.T), [len(band.atoms)], axis=-1)
        noise = total(power_of(outside)) / outside.shape[-1]
        # The mean over cells is far more exact, unless this cell is clearly noisier than the rest.
        noise = jnp.maximum(noise.mean(axis=CELLS, keepdims=True), 0.6 * noise)
        noise = jnp.maximum(noise, NOISE_FLOOR)
        power = (total(power_of(inside)) + noise) / frames
        inside, noise = (inside * jax.lax.rsqrt(power)).reshape(power.size, -1).T, noise / power
        x = jnp.stack([inside.real, inside.imag])

        matched = band.matched(x, cells) / frames
        periodogram = dot(matched, matched)
        levels = jnp.log(jnp.concatenate([power, noise], axis=-1)) / 2
        features = dense(name="levels")(levels) + dense(name="periodogram")(2 * periodogram**0.5)
        spectrum = layout.pooled(periodogram, power) + periodogram + 1e-3
        log_spectrum = jnp.log(spectrum / total(spectrum))
        for number in range(self.settings.stages):
            wiener = jax.lax.stop_gradient(Wiener.of(band, jnp.exp(log_spectrum), noise))
            stage = SpectrumStage(layout, self.dtype, name=f"stage{number}")
            features, log_spectrum = stage(
                features, log_spectrum, wiener.surprise(x)[..., :-1], power
            )

        wiener = Wiener.of(band, jnp.exp(log_spectrum), noise)
        leakage = Leakage(layout, self.dtype, name="leakage")
        features, leaked = leakage(features, wiener.spectrum, wiener.correlate(x))
        hidden = nn.silu(dense(name="spread_hidden")(norm(jax.lax.stop_gradient(features))))
        log_spread = nn.Dense(self.horizon, kernel_init=zeros, name="spread")(hidden)
        spread, scale = jnp.exp(2 * jnp.tanh(log_spread / 2)), power**0.5
        return Posterior(band.extrapolate(wiener.refine(leaked, x)) * scale, spread, wiener, scale)
