"""Clustered delay lines in JAX, so that a training step makes its own fresh sequences.

The channel follows 3GPP TR 38.901, section 7.7.1, for vertically polarised omni antennas.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from jchgen.radio.paths import Paths, response
from jchgen.simulate.link import Link

PROFILES = "ABCDE"
CLUSTERS = 24
# Table 7.5-3.
_OFFSETS = (0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551)
RAY_OFFSETS = np.array([sign * offset for offset in _OFFSETS for sign in (1, -1)])


class Clusters(NamedTuple):
    """Angles are in degrees: azimuth of departure and of arrival, then zenith of each."""

    delay: Float[Array, " clusters"]
    """In units of the delay spread."""
    power: Float[Array, " clusters"]
    angles: Float[Array, "clusters 4"]
    spreads: Float[Array, "clusters 4"]
    """All 0 for a specular path, which does not fade."""


@cache
def _tables() -> Float[np.ndarray, "profiles clusters 10"]:
    """Shorter profiles are padded with clusters of no power."""
    lines = Path(__file__).with_name("cdl_tables.csv").read_text().splitlines()
    _, *rows = csv.reader(line for line in lines if not line.startswith("#"))
    tables = np.zeros((len(PROFILES), CLUSTERS, 10), np.float32)
    for table, profile in zip(tables, PROFILES, strict=True):
        values = np.array([row[1:] for row in rows if row[0] == profile], float)
        values[:, 1] = 10 ** (values[:, 1] / 10)
        table[: len(values)] = values
    return tables


def standard_clusters(profile: int | Array) -> Clusters:
    table = jnp.asarray(_tables())[profile]
    return Clusters(table[:, 0], table[:, 1], table[:, 2:6], table[:, 6:])


def sequence(
    key: PRNGKeyArray, clusters: Clusters, link: Link, frames: int, speed_scale: float | Array = 1.0
) -> Complex[Array, "frames antennas subcarriers"]:
    """One realisation, with an expected power of 1."""
    paths = rays(key, clusters, link, speed_scale)
    return response(paths, link.panels, link.frequencies(), link.times(frames))[:, 0]


def rays(
    key: PRNGKeyArray,
    clusters: Clusters,
    link: Link,
    speed_scale: float | Array = 1.0,
    level: bool | Array = False,
) -> Paths:
    """The user moves in any direction, as Sionna draws one, or on `level` ground."""
    motion_key, coupling_key, phase_key = jax.random.split(key, 3)
    speed, heading, climb, delay_spread = jax.random.uniform(motion_key, (4,))
    speed_kmh = _within(link.speed_kmh, speed) * speed_scale
    motion = _direction(2 * np.pi * heading, np.pi * jnp.where(level, 0.5, climb))

    # Each of a cluster's four angles meets the ray offsets in its own random order.
    offsets = jnp.broadcast_to(RAY_OFFSETS, (CLUSTERS, 4, len(RAY_OFFSETS)))
    offsets = jax.random.permutation(coupling_key, offsets, axis=2, independent=True)
    angles = jnp.radians(clusters.angles[..., None] + clusters.spreads[..., None] * offsets)
    aod, aoa, zod, zoa = angles.swapaxes(0, 1).reshape(4, -1)
    arrivals, departures = _direction(aoa, zoa), _direction(aod, zod)
    toward = sum(arrivals[:, axis] * motion[axis] for axis in range(3))

    specular = ~clusters.spreads.any(axis=1, keepdims=True)
    share = jnp.where(specular, jnp.arange(len(RAY_OFFSETS))[None] == 0, 1 / len(RAY_OFFSETS))
    amplitude = jnp.sqrt(share * (clusters.power / clusters.power.sum())[:, None])
    # A ray's phase is drawn at the first antenna.
    to_centre = (link.antennas - 1) / 4 * departures[:, 1]
    phase = 2 * np.pi * (jax.random.uniform(phase_key, amplitude.shape).ravel() + to_centre)
    gains = amplitude.ravel() * jax.lax.complex(jnp.cos(phase), jnp.sin(phase))
    return Paths(
        gains[:, None, None],
        arrivals,
        departures,
        delays_s=clusters.delay * _within(link.delay_spread_ns, delay_spread) * 1e-9,
        dopplers_hz=speed_kmh * link.doppler_hz_per_kmh * toward,
    )


def _within(bounds: tuple[float, float], share: Array) -> Array:
    return bounds[0] + share * (bounds[1] - bounds[0])


def _direction(
    azimuth: Float[Array, "*rays"], zenith: Float[Array, "*rays"]
) -> Float[Array, "*rays 3"]:
    level = jnp.sin(zenith)
    return jnp.stack([level * jnp.cos(azimuth), level * jnp.sin(azimuth), jnp.cos(zenith)], axis=-1)
