"""Sequences of every kind of link, for a predictor that must serve them all.

Times are in frames, frequencies in subcarrier spacings, and Doppler shifts in cycles per frame.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, PRNGKeyArray

from jchgen.radio.panels import Panel, Panels
from jchgen.radio.paths import Paths, response
from jchgen.simulate import cdl
from jchgen.simulate.link import Link
from jchgen.simulate.synthetic import random_clusters

Range = tuple[float, float]

# On it, a ray's Doppler shift is the cosine of its angle to the motion, and delays are in spreads.
UNIT_LINK = Link(speed_kmh=(1 / Link().doppler_hz_per_kmh,) * 2, delay_spread_ns=(1e9, 1e9))


class Sequence(NamedTuple):
    csi: Complex[Array, "frames antennas subcarriers"]
    """Of unit mean power."""
    times: Float[Array, " frames"]
    measured: Bool[Array, " history"]


@dataclass(frozen=True)
class RandomLink:
    panel: Panel
    subcarriers: int
    history: int
    horizon: int
    doppler: Range = (0.003, 0.5)
    """Of the largest shift that the user's speed allows."""
    delay_spread: Range = (0.002, 0.5)
    """Times the subcarrier spacing."""
    odd: float = 0.1
    """The chance of each oddity: no motion, a lone path, uneven times, lost frames and so on."""
    standard: float = 0.2
    """The share of CDL profiles, beside random geometries."""

    def sequence(self, key: PRNGKeyArray) -> Sequence:
        dice, keys = _Dice(key), iter(jax.random.split(jax.random.fold_in(key, 1), 8))
        frames = self.history + self.horizon
        gaps = jax.random.exponential(next(keys), (frames,)) - 1
        times = jnp.cumsum(1 + gaps * dice.between(0, 1) ** 2 * dice.chance(self.odd))
        jitter = jax.random.uniform(next(keys), (self.subcarriers,)) - 0.5
        tones = np.arange(self.subcarriers) - self.subcarriers / 2
        tones += jitter * dice.between(0, 1) * dice.chance(self.odd)
        panels = Panels(Panel(1, 1), replace(self.panel, spacing=(0.5, 0.5)))
        csi = response(self._paths(dice, keys), panels, tones, times)[:, 0]

        # Antennas that nobody calibrated, and the wander that is left once a receiver is locked.
        normal = jax.random.normal(next(keys), (frames + self.panel.size,))
        wander = jnp.cumsum(jnp.cumsum(normal[:frames])) * 0.01 * dice.between(0, 1) ** 2
        offsets = normal[frames:] * dice.between(0, 3) * dice.chance(self.odd)
        csi *= jnp.exp(1j * (wander[:, None] * dice.chance(self.odd) + offsets[None]))[..., None]

        lost = jax.random.uniform(next(keys), (self.history,)) < dice.between(0, 0.3)
        lost |= np.arange(self.history) < dice.between(-self.history, self.history - 4)
        measured = ~(lost & dice.chance(1.5 * self.odd))
        measured |= measured.sum() < 4
        return Sequence(csi * jax.lax.rsqrt(jnp.mean(abs(csi) ** 2)), times, measured)

    def _paths(self, dice: "_Dice", keys: Iterator[PRNGKeyArray]) -> Paths:
        standard = cdl.standard_clusters(dice.between(0, len(cdl.PROFILES)).astype(int))
        is_standard, number = dice.chance(self.standard), np.arange(cdl.CLUSTERS)
        clusters = jax.tree.map(
            lambda *options: jnp.where(is_standard, *options), standard, random_clusters(next(keys))
        )
        few = dice.chance(self.odd / 2)
        clusters = clusters._replace(
            power=clusters.power * (~few | (number < dice.between(0.1, 3))),
            spreads=clusters.spreads * ~few,
        )
        paths = cdl.rays(next(keys), clusters, UNIT_LINK, level=dice.chance(0.6) & ~is_standard)
        assert paths.delays_s is not None and paths.dopplers_hz is not None

        even, skewed = dice.between(*self.doppler), dice.log_between(*self.doppler)
        doppler = jnp.where(dice.chance(0.5), even, skewed) * ~dice.chance(self.odd / 2)
        # Where both ends stand still, only the paths by a moving thing turn.
        moves = ~dice.chance(self.odd) | (number >= dice.between(1, 8))
        dopplers = paths.dopplers_hz * doppler * moves.repeat(len(cdl.RAY_OFFSETS))
        rows, columns = (
            dice.between(0.8, 2),
            jnp.where(dice.chance(self.odd), dice.between(0.4, 4), 1),
        )
        return paths._replace(
            gains=paths.gains * self._polarisations(dice, next(keys), len(paths.gains)),
            departures=paths.departures * jnp.stack([1, columns, rows])[None],
            delays_s=paths.delays_s * dice.log_between(*self.delay_spread),
            dopplers_hz=dopplers + dice.between(-1, 1) * (0.5 - doppler),
        )

    def _polarisations(self, dice: "_Dice", key: PRNGKeyArray, rays: int) -> Array:
        """Each ray has a part across the user's polarisation; the panel's are at any slant."""
        if self.panel.polarisations == 1:
            return jnp.ones((1, 1, 1))
        across = jax.random.normal(key, (rays,), jnp.complex64) * dice.log_between(0.15, 1)
        slants = dice.between(0, np.pi) + np.array([[0, np.pi / 2]], np.float32)
        return (jnp.cos(slants) + across[:, None] * jnp.sin(slants))[:, None]


class _Dice:
    """Scalars from one call of the generator, as each call is a kernel."""

    def __init__(self, key: PRNGKeyArray) -> None:
        self._shares = iter(jax.random.uniform(key, (40,)))

    def between(self, low: float, high: float) -> Array:
        return low + (high - low) * next(self._shares)

    def log_between(self, low: float, high: float) -> Array:
        return jnp.exp(self.between(np.log(low), np.log(high)))

    def chance(self, share: float) -> Array:
        return next(self._shares) < share
