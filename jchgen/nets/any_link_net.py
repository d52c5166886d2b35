"""The default predictor's network. It estimates Doppler spectra, and a Wiener filter does the rest.

It sees one history, on bins that follow that history's own Doppler band. No weight depends on the
number of antennas, subcarriers or frames, nor on the horizon.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import MultipleOf
from jaxtyping import Array, Float

from jchgen.base.settings import Count
from jchgen.nets import doppler_layers as layers
from jchgen.nets.doppler_layers import BEAMS, CELLS, Features, Layout, norm, zeros
from jchgen.nets.wiener_layer import Band, PerCell, Posterior, Spectrum, Wiener, dot, energy, total

BINS = 48
# A larger layout is announced as this one, beyond which training never went.
MOST_TRAINED = Layout(2, 4, 32, 64)
# Factors on the mean and the spread are linear in the logarithm of the lag between these knots.
# A lag is counted in frames × the band's width.
LOG2_KNOTS = np.arange(-4.0, 6.0, dtype=np.float32)


@dataclass(frozen=True)
class AnyLinkNet:
    width: Annotated[Count, MultipleOf(2)] = 64
    """Features per cell."""
    stages: Count = 2
    """Corrections of the Doppler spectrum."""


class Overview(NamedTuple):
    """What is known of a history as a whole."""

    band: Band
    width: Float[Array, ""]
    """Of the band, in cycles per frame."""
    frames: Float[Array, ""]
    """How many the band's basis holds."""
    lags: Float[Array, " horizon"]
    """In frames after the last that was measured."""
    density: Float[Array, " bins"]
    """The mean cell's Doppler spectrum, in which white noise reads as its variance."""
    noise: Float[Array, ""]


class AnyLinkModule(nn.Module):
    settings: AnyLinkNet
    dtype: Any

    @staticmethod
    def example() -> tuple[Array, Overview, Layout]:
        """The least input that passes through every layer."""
        tones, one = jnp.ones((1, BINS), jnp.complex64), jnp.ones(())
        overview = Overview(Band(tones, tones), one, one, one[None], jnp.ones(BINS), one)
        return jnp.ones((2, 1, 1, 8, 1)), overview, Layout(2, 2, 2, 1)

    @nn.compact
    def __call__(
        self, x: Float[Array, "2 rank grids beams taps"], overview: Overview, layout: Layout
    ) -> Posterior:
        dense = partial(nn.Dense, self.settings.width, dtype=self.dtype)
        head = partial(nn.Dense, kernel_init=zeros)
        band, cells, x = overview.band, x.shape[2:], x.reshape(*x.shape[:2], -1)
        power = (energy(x, cells) + overview.noise) / overview.frames
        x, log_noise = x * jax.lax.rsqrt(power).reshape(1, 1, -1), jnp.log(overview.noise / power)

        matched = band.matched(x, cells) / overview.frames
        periodogram = dot(matched, matched)
        # The overview resolves the band's edges and lines far better than a periodogram.
        blurred = (periodogram * power).mean(CELLS, keepdims=True)
        sharpen = _each(overview.density) / (blurred * overview.frames + overview.noise)
        levels = jnp.concatenate([jnp.log(power), log_noise], axis=-1) / 2
        features = dense(name="levels")(levels) + dense(name="periodogram")(2 * periodogram**0.5)
        summary = _summary(overview, layout, power, sharpen)
        features += dense(name="summary")(nn.silu(dense(name="summary_hidden")(summary)))
        spectrum = (layout.pooled(periodogram, power) + periodogram + 1e-3) * sharpen**0.5
        log_spectrum = jnp.log(spectrum / total(spectrum))

        for number in range(self.settings.stages):
            wiener = Wiener.of(band, jnp.exp(log_spectrum), jnp.exp(log_noise))
            surprise = jax.lax.stop_gradient(wiener).surprise(x)
            at_bins, in_noise = surprise[..., :-1], jnp.log(surprise[..., -1:] + 0.05)
            features += dense(name=f"noise_surprise{number}", kernel_init=zeros)(in_noise)
            if layout.polarisations > 1:
                other = layout.other_polarisation(norm(features))
                features += dense(name=f"polarisation{number}", kernel_init=zeros)(other)
            stage = layers.SpectrumStage(layout, self.dtype, name=f"stage{number}")
            features, log_spectrum = stage(features, log_spectrum, at_bins, power)
            gates = head(4, name=f"gates{number}")(norm(features))
            log_spectrum = _shared(log_spectrum, power, gates[..., :2])
            log_noise += (gates[..., 2:3] + gates[..., 3:] * in_noise).clip(-4, 4)

        wiener = Wiener.of(band, jnp.exp(log_spectrum), jnp.exp(log_noise))
        given = wiener.spectrum, wiener.correlate(x)
        features, leaked = layers.Leakage(layout, self.dtype, name="leakage")(features, *given)
        if layout.rows > 1:
            rows = layers.Leakage(layout, self.dtype, ("rows",), (1, -1), name="row_leakage")
            features, between_rows = rows(features, *given)
            leaked += between_rows

        by_lag = _hats(jnp.log2(overview.lags * overview.width))
        gain = 1 + jnp.tanh(head(len(by_lag), name="gain")(norm(features)) @ by_lag)
        mean = band.extrapolate(wiener.refine(leaked, x)) * (gain * power**0.5)
        hidden = nn.silu(dense(name="spread_hidden")(norm(jax.lax.stop_gradient(features[:1]))))
        spread = jnp.exp(3 * jnp.tanh(head(len(by_lag), name="spread")(hidden) @ by_lag / 3))
        return Posterior(mean, spread, wiener, power**0.5)


def _summary(overview: Overview, layout: Layout, power: PerCell, sharpen: Spectrum) -> Features:
    """One row of features for each grid."""
    resolved = overview.frames * overview.width
    counts = np.minimum(layout, MOST_TRAINED)
    scalars = [
        overview.width,
        resolved / 4,
        len(overview.band.atoms) / resolved,
        overview.noise**0.5,
        overview.lags[0],
        *np.sqrt(counts),
    ]
    # The weakest cells bound the noise where the band is too full to show it.
    weakest = 1 / (overview.noise / power).mean(CELLS, keepdims=True)
    shared = jnp.concatenate([overview.density**0.5, jnp.stack(scalars)])
    shared = jnp.broadcast_to(_each(shared), (*weakest.shape[:-1], len(shared)))
    return jnp.log(jnp.concatenate([shared, sharpen**0.5, weakest**0.5], axis=-1)) / 2


def _shared(log_spectrum: Spectrum, power: PerCell, gates: Float[Array, "*cells 2"]) -> Spectrum:
    """Drawn toward the spectrum of its tap and of all cells: a cluster has one delay."""
    spectrum = jnp.exp(log_spectrum)
    of_tap = layers.mean_over(BEAMS, spectrum, power)
    of_all = layers.mean_over(CELLS, of_tap, power.mean(BEAMS, keepdims=True))
    pulls = (
        gates[..., n, None] / 2 * (jnp.log(x + 1e-6) - log_spectrum)
        for n, x in enumerate((of_tap, of_all))
    )
    return (log_spectrum + sum(pulls)).clip(*layers.LOG_SPECTRUM_RANGE)


def _hats(log2_lags: Float[Array, " horizon"]) -> Float[Array, "knots horizon"]:
    within = log2_lags.clip(LOG2_KNOTS[0], LOG2_KNOTS[-1])
    return nn.relu(1 - abs(within[None] - LOG2_KNOTS[:, None]))


def _each(values: Float[Array, " n"]) -> Features:
    return values.reshape(1, 1, 1, -1)
