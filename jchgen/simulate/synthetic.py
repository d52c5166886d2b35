"""The stream of training sequences: the five CDL profiles, mixed with random geometries.

A predictor that has seen only five tables learns them by heart, and fails elsewhere.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Key, PRNGKeyArray

from jchgen.base.settings import Share
from jchgen.simulate import cdl
from jchgen.simulate.cdl import CLUSTERS, Clusters
from jchgen.simulate.link import Link

# A varied sequence's speed is the link's times a factor in this range, skewed toward its top.
SPEED_SCALES = (0.02, 1.35)


@dataclass(frozen=True)
class Synthetic(Link):
    varied: Share = 0.0
    """Share of sequences with a random geometry and a wider range of speed, in place of CDL."""

    def sequences(
        self, keys: Key[Array, " count"], frames: int
    ) -> Complex[Array, "count frames antennas subcarriers"]:
        """Each has unit mean power, and its own profile, speed and delay spread."""

        def one(key: PRNGKeyArray) -> Array:
            choice_key, geometry_key, fading_key = jax.random.split(key, 3)
            is_varied, profile, speed = jax.random.uniform(choice_key, (3,))
            standard = cdl.standard_clusters((profile * len(cdl.PROFILES)).astype(int)), 1.0
            varied = (
                random_clusters(geometry_key),
                jnp.interp(speed**0.5, np.arange(2.0), np.array(SPEED_SCALES)),
            )
            clusters, speed_scale = jax.tree.map(
                lambda *options: jnp.where(is_varied < self.varied, *options), varied, standard
            )
            csi = cdl.sequence(fading_key, clusters, self, frames, speed_scale)
            return csi * jax.lax.rsqrt(jnp.mean(csi.real**2 + csi.imag**2))

        return jax.vmap(one)(keys)

    def held_out(
        self, purpose: Literal["validation", "test"], count: int, frames: int
    ) -> Complex[np.ndarray, "count frames antennas subcarriers"]:
        """Fixed sequences, from keys that no training seed can give."""
        key = jax.random.key(np.uint32(2**31 + (purpose == "test")))
        one_by_one = partial(
            jax.lax.map, lambda key: self.sequences(jax.random.split(key, 1), frames)[0]
        )
        return np.asarray(jax.jit(one_by_one)(jax.random.split(key, count)))


def random_clusters(key: PRNGKeyArray) -> Clusters:
    """From a few mirror-like paths to rich scattering, seen by an array at any orientation."""
    uniform_key, normal_key, shared_key = jax.random.split(key, 3)
    late, blurred = jax.random.uniform(uniform_key, (2, CLUSTERS), minval=1e-6)
    normal = jax.random.normal(normal_key, (CLUSTERS, 5))
    shared = iter(jax.random.uniform(shared_key, (20,)))

    def between(low: float, high: float) -> Array:
        return low + (high - low) * next(shared)

    def log_between(low: float, high: float) -> Array:
        return jnp.exp(between(np.log(low), np.log(high)))

    first = jnp.arange(CLUSTERS) == 0
    direct = first & (next(shared) < 0.45)
    excess = jnp.where(first, 0, -jnp.log(late))
    power = jnp.exp(-excess * between(0.5, 2.5) + normal[:, 4] * between(0.5, 1.8))
    power *= jnp.arange(CLUSTERS) < between(2, 1.3 * CLUSTERS)
    power = jnp.where(direct, power.sum() * log_between(0.3, 30), power)
    delay = excess * log_between(0.1, 4) + between(0, 8)

    centre = jnp.stack([between(-180, 180), between(-180, 180), between(85, 125), between(60, 95)])
    scatter = jnp.stack([log_between(5, 100), log_between(20, 150), between(0, 15), between(2, 30)])
    width = jnp.stack([log_between(1, 12), log_between(4, 30), between(0, 4), between(1, 9)])
    diffuse = (blurred < between(-0.6, 3)) & ~direct
    angles = centre[None] + scatter[None] * normal[:, :4] * ~direct[:, None]
    return Clusters(delay, power, angles, width[None] * diffuse[:, None])
