"""A phase, a timing and a gain for each frame, of a receiver that does not keep them.

A timing is in taps: one turns the phase by a cycle across the band.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from jchgen.forecast.any_link.filtering import Frames
from jchgen.forecast.any_link.spectrum import PerFrame, Square, gram_of, phasor
from jchgen.nets import hermitian
from jchgen.nets.wiener_layer import NOISE_FLOOR, exact_product, power_of

Tones = Float[np.ndarray, " subcarriers"]
"""From the middle of the band, in bandwidths."""

OVERSAMPLING, MOST_TIMINGS = 4, 256
# A step from frame to frame is erratic if it is this far from the usual: in cycles, and in taps.
ERRATIC_PHASE, ERRATIC_TIMING = 0.08, 0.15
# In the cost's unit. Slow changes cost little, and this leaves them to the channel.
STIFFNESS = 4.0


class Correction(NamedTuple):
    log_gain: PerFrame
    phase: Float[Array, "frames antennas"]
    """In cycles."""
    timing: PerFrame

    def factors(self, tones: Tones) -> Frames:
        ramps = jnp.exp(self.log_gain)[:, None] * phasor(self.timing[:, None] * tones[None])
        return phasor(self.phase)[..., None] * ramps[:, None]


def coherence(csi: Frames) -> Float[Array, ""]:
    """Of each antenna from frame to frame. It is near 1 only if the receiver keeps its phase."""
    pairs, power = (csi[1:] * csi[:-1].conj()).sum(axis=(0, 2)), power_of(csi).sum(axis=(0, 2))
    return (abs(pairs) / (power + 1e-9)).sum() / (power > 0).sum() * len(csi) / (len(csi) - 1)


def matched(csi: Frames, seen: PerFrame, tones: Tones) -> tuple[Correction, Bool[Array, " 3"]]:
    """Three ways to turn each frame to match the one before, and whether each has much to undo.

    All antennas turn alike; or they also jump by quarter turns; or each turns as it will.
    """
    frames = len(csi)
    before = jnp.append(0, jax.lax.cummax(jnp.where(seen > 0, np.arange(frames), 0))[:-1])
    pairs = csi[before] * csi.conj() * (np.arange(frames) > 0)[:, None, None]
    timing, turns = _best_timing(pairs, tones)
    weight, each = abs(turns), _cycles(turns)
    common = _cycles(turns.sum(axis=1, keepdims=True))
    quarters = _cycles((weight * phasor(4 * each)).sum(axis=1, keepdims=True)) / 4
    quarters += jnp.round(4 * (each - quarters)) / 4

    def share(erratic: Array) -> Array:
        return (erratic * weight).sum() / weight.sum()

    def far(cycles: Array) -> Array:
        return abs(cycles - jnp.round(cycles)) > ERRATIC_PHASE

    unsteady = far(common - _cycles(turns.sum())) | (abs(timing) > ERRATIC_TIMING)[:, None]
    apart = (far(each - common) * (weight > 0)).sum(axis=0).max() >= 3
    steps = jnp.stack([jnp.broadcast_to(common, each.shape), quarters, each])
    correction = Correction(
        jnp.zeros((3, frames)), jnp.cumsum(steps, axis=1), jnp.tile(jnp.cumsum(timing), (3, 1))
    )
    return correction, jnp.stack([share(unsteady) > 0.3, apart, apart])


def newton_step(
    csi: Frames, seen: PerFrame, precision: Square, tones: Tones, so_far: Correction, locked: Array
) -> Correction:
    """Toward the most likely correction. A `locked` receiver's stays small, as its gain's does."""
    floor = NOISE_FLOOR * jnp.diag(seen)
    powers = tones[None] ** np.arange(3, dtype=np.float32)[:, None]
    grams = [gram_of(csi * x[None, None], csi) + floor * x.mean() for x in powers]
    terms = [precision * gram.conj() for gram in grams]
    # A unit of each changes a value by this factor, times this power of its tone.
    kinds = (1, 0), (1j, 0), (1j, 1)
    curvature = jnp.block(
        [[(np.conj(a) * b * terms[m + n]).real for b, n in kinds] for a, m in kinds]
    )
    slope = jnp.concatenate([(np.conj(a) * terms[m].sum(axis=1)).real for a, m in kinds])
    stiffness = jnp.stack([STIFFNESS, STIFFNESS * locked, STIFFNESS * locked / 12]).repeat(len(csi))
    now = jnp.concatenate(
        [so_far.log_gain, 2 * np.pi * so_far.phase[:, 0], 2 * np.pi * so_far.timing]
    )
    slope += stiffness * now - jnp.pad(seen, (0, 2 * len(seen)))
    inverse = hermitian.inverse(curvature + jnp.diag(stiffness + 0.01))
    log_gain, phase, timing = jnp.split(-exact_product(inverse, slope), 3)
    return Correction(log_gain, phase[:, None] / (2 * np.pi), timing / (2 * np.pi))


def aligned(frames: Frames, target: Frames, tones: Tones) -> Frames:
    """Each of `frames`, at the phase and timing that bring it closest to its `target`."""
    timing, turns = _best_timing((target * frames.conj()).sum(axis=1, keepdims=True), tones)
    return frames * Correction(0 * timing, _cycles(turns), timing).factors(tones)


def _best_timing(pairs: Frames, tones: Tones) -> tuple[PerFrame, Complex[Array, "frames antennas"]]:
    """By the power of each antenna's match, which its phase does not change. Also the matches."""
    count = min(OVERSAMPLING * len(tones), MOST_TIMINGS) * (len(tones) > 1) or 1
    timings = np.fft.fftfreq(count, OVERSAMPLING / count).astype(np.float32)
    ramps = np.exp(-2j * np.pi * np.outer(tones, timings)).astype(np.complex64)
    match = power_of(exact_product(pairs.reshape(-1, len(tones)), ramps))
    match = match.reshape(len(pairs), -1, count).sum(axis=1)
    top = match.argmax(axis=1)
    around = (top[:, None] + np.arange(-1, 2)[None]) % count
    before, at, after = jnp.take_along_axis(match, around, axis=1).T
    offset = (after - before) / (2 * (2 * at - before - after) + 1e-12)
    timing = jnp.asarray(timings)[top] + offset / OVERSAMPLING
    return timing, (pairs * phasor(-timing[:, None] * tones[None])[:, None]).sum(axis=2)


def _cycles(values: Complex[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.angle(values) / (2 * np.pi)
