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
    motion_key, coupling_key, phase_key = jax.random.split(key, 3)
    speed, heading, climb, delay_spread = jax.random.uniform(motion_key, (4,))
    doppler = _within(link.speed_kmh, speed) * speed_scale * link.doppler_per_kmh
    heading, climb = 2 * np.pi * heading, np.pi * climb  # as Sionna draws a direction

    # Each of a cluster's four angles meets the ray offsets in its own random order.
    offsets = jnp.broadcast_to(RAY_OFFSETS, (CLUSTERS, 4, len(RAY_OFFSETS)))
    offsets = jax.random.permutation(coupling_key, offsets, axis=2, independent=True)
    rays = jnp.radians(clusters.angles[..., None] + clusters.spreads[..., None] * offsets)
    aod, aoa, zod, zoa = rays.swapaxes(0, 1)
    toward = jnp.sin(zoa) * jnp.sin(climb) * jnp.cos(aoa - heading) + jnp.cos(zoa) * jnp.cos(climb)

    specular = ~clusters.spreads.any(axis=1, keepdims=True)
    share = jnp.where(specular, jnp.arange(len(RAY_OFFSETS))[None] == 0, 1 / len(RAY_OFFSETS))
    amplitude = jnp.sqrt(share * (clusters.power / clusters.power.sum())[:, None])
    gain = amplitude * _turn(jax.random.uniform(phase_key, amplitude.shape))

    over_time = gain[..., None] * _powers(doppler * toward, frames)
    over_array = _powers(0.5 * jnp.sin(zod) * jnp.sin(aod), link.antennas)
    delay_s = clusters.delay * _within(link.delay_spread_ns, delay_spread) * 1e-9
    over_band = _turn(-delay_s[:, None] * link.frequencies()[None])
    taps = jnp.einsum("crt,cra->tac", over_time, over_array, precision="highest")
    return jnp.matmul(taps, over_band, precision="highest")


def _within(bounds: tuple[float, float], share: Array) -> Array:
    return bounds[0] + share * (bounds[1] - bounds[0])


def _turn(cycles: Array) -> Array:
    return jax.lax.complex(jnp.cos(2 * np.pi * cycles), jnp.sin(2 * np.pi * cycles))


def _powers(cycles: Float[Array, "clusters rays"], count: int) -> Complex[Array, "clusters rays n"]:
    """exp(2πj·cycles·n) as a product of a coarse and a fine factor, which saves most sines."""
    side = int(np.ceil(np.sqrt(count)))
    steps = np.arange(side)[None, None]
    factors = _turn(cycles[..., None] * steps * side), _turn(cycles[..., None] * steps)
    coarse, fine = jax.lax.optimization_barrier(factors)  # or fusion computes them per product
    return (coarse[..., :, None] * fine[..., None, :]).reshape(*cycles.shape, -1)[..., :count]
