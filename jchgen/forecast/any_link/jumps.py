"""Sudden changes of a receiver's gain or phase, found by how much undoing them saves.

With the precision P, a history costs zᴴPz. Evidence is in units of a typical frame's cost. Arrays
have a column for all antennas together, and then one for each.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from jchgen.data.windows import FEWEST_MEASURED_FRAMES
from jchgen.forecast.any_link.filtering import Frames
from jchgen.forecast.any_link.spectrum import PerFrame, Square, along_time, phasor
from jchgen.nets.wiener_layer import NOISE_FLOOR, power_of

Table = Float[Array, "frames columns"]

# What a jump must cost, and its least size: for all antennas together, and for a single one.
LEAST_EVIDENCE, LEAST_SIZE = (1.1, 3.0), (0.04, 0.15)
# Its cost must also stand this far above what the history's typical frame shows.
OVER_TYPICAL = 10
# Chance gives only small changes, so one above this needs half of that evidence.
LARGE = 0.4
# A frame is dropped if, at its best factor, it still misses by this much more than a typical one.
LEAST_MISS = 3
# A pure gain or a quarter turn is taken for the truth if it keeps this share of the evidence.
NEARLY_ALL = 0.9


class Jump(NamedTuple):
    """The one that explains most; or one for each antenna; or none, with factors of 1."""

    factors: Complex[Array, "frames antennas"]
    """They undo it."""
    lasting: Complex[Array, " antennas"]
    """The part of them that holds for the future too. A lone frame is an outlier."""
    dropped: Bool[Array, " frames"]
    by_antenna: Bool[Array, ""]
    found: Bool[Array, ""]
    jitter: Bool[Array, ""]
    """Whether most frames are off by a factor of their own."""
    typical: Float[Array, ""]
    """A typical frame's evidence. Without jitter, about 1 over the number of independent series."""


class _Moves(NamedTuple):
    """Each frame alone, and then all frames from each on. A factor g on them changes the cost."""

    inner: Float[Array, "*moves"]
    outer: Complex[Array, "*moves"]
    frames: Float[Array, "*moves"]

    def evidence(self, g: Array) -> Array:
        saved = self.inner * (1 - power_of(g)) + 2 * ((1 - g).conj() * self.outer).real
        return saved + self.frames * jnp.log(power_of(g) + 1e-20)

    def best(self) -> Array:
        pull = jnp.sqrt(power_of(self.outer)) + 1e-12
        size = (pull + jnp.sqrt(pull**2 + 4 * self.inner * self.frames)) / (2 * self.inner)
        return -self.outer * (size / pull)

    def simplest(self) -> Array:
        best = free = self.best()
        quarter = phasor(jnp.round(jnp.angle(free) * 2 / np.pi) / 4)
        for g in (jnp.sign(free), quarter * abs(free), quarter):
            best = jnp.where(self.evidence(g) > NEARLY_ALL * self.evidence(free), g, best)
        return best


def strongest_jump(csi: Frames, seen: PerFrame, precision: Square) -> Jump:
    frames, antennas, subcarriers = csi.shape
    residual, later = (along_time(x, csi) for x in (precision, jnp.triu(precision, 1)))
    diagonal = (precision.diagonal().real + 1 - seen)[:, None]
    # The terms conj(z[t])·P[t, u]·z[u], summed over u = t, over all u, and over u > t.
    own, whole = diagonal * _table(power_of(csi)), _table(csi.conj() * residual)
    after, missed = _table(csi.conj() * later), _table(power_of(residual)) / diagonal
    # The precision allows for a floor of noise, which cleaner CSI does not have.
    own, whole = (x + NOISE_FLOOR * diagonal * seen[:, None] for x in (own, whole))
    missed += NOISE_FLOOR * power_of(precision).sum(axis=1, keepdims=True) / diagonal
    unit = _median(missed, seen)
    own, whole, after, missed = (x / unit[None] for x in (own, whole, after, missed))

    inner = jnp.maximum(jnp.concatenate([own, _onward(own + 2 * after.real)]), 1e-9)
    lasting = seen * (_onward(seen) > 1) * (_onward(seen) < seen.sum() - 1)
    count = jnp.concatenate([seen, lasting * _onward(seen)])[:, None] * (inner > 1e-9)
    moves = _Moves(inner, jnp.concatenate([whole, _onward(whole)]) - inner, count)
    evidence = jnp.where(count > 0, moves.evidence(moves.best()), 0)

    typical = _median(evidence[:frames], seen)
    least: Any
    values, least, size = (
        np.repeat(pair, [1, antennas]).astype(np.float32)
        for pair in ((antennas * subcarriers, subcarriers), LEAST_EVIDENCE, LEAST_SIZE)
    )
    change = power_of(moves.best() - 1)
    evidence *= change > size[None] ** 2
    move, gain = evidence.argmax(axis=0), evidence.max(axis=0)
    large = change[move[0], 0] > LARGE**2
    chance = 20 / values + 40 * typical**2
    least = jnp.add(least, OVER_TYPICAL * typical).at[0].divide(1 + large) + chance
    by_antennas = (gain * (gain > least) * unit)[1:].sum() / unit[1:].sum()
    common = gain[0] > by_antennas / 2

    # What no factor on each antenna would mend, as a share of the others' forecast of the frame.
    forecast = missed + own - 2 * whole.real
    misshapen = (forecast - power_of(moves.outer[:frames]) / inner[:frames]) * unit[None]
    misshapen = misshapen[:, 1:].mean(axis=1) if subcarriers > 3 else misshapen[:, 0]
    worst = missed[:, 0].argmax()
    drop = misshapen[worst] > (LEAST_MISS + 1.5 * chance[0]) * _median(misshapen[:, None], seen)[0]
    # A bad frame makes its neighbours miss too.
    elsewhere = (move[0] < frames) & (move[0] != worst)
    drop &= missed[worst, 0] > jnp.maximum(gain[0] * (1 + 0.6 * elsewhere), LEAST_MISS)
    # A stale frame is nearer to the one before than to what all others make of it.
    step = jnp.append(np.inf, power_of(csi[1:] - csi[:-1]).mean(axis=(1, 2)))
    nearness = missed[:, 0] * unit[0] / diagonal[:, 0] / (step + 2 * NOISE_FLOOR)
    stale = nearness.max() > 1.1 + 4 / values[0] ** 0.5 + chance[0] + 4 * typical[0]
    stale &= jnp.maximum(gain[0], by_antennas) < 1 + missed[nearness.argmax(), 0]
    worst = jnp.where(stale & ~drop, nearness.argmax(), worst)
    drop = (drop | stale) & (seen.sum() > FEWEST_MEASURED_FRAMES) & (antennas * subcarriers > 3)

    column = jnp.where(common, 0, np.arange(1, antennas + 1))
    move, made = move[column], (gain > least)[column] & ~drop
    factor = jnp.where(made, jax.tree.map(lambda x: x[move, column], moves).simplest(), 1)
    index, start, lasts = np.arange(frames)[:, None], (move % frames)[None], move >= frames
    return Jump(
        jnp.where((index == start) | (lasts[None] & (index > start)), factor[None], 1),
        jnp.where(lasts, factor, 1),
        drop & (index[:, 0] == worst),
        by_antenna=made.any() & ~common,
        found=made.any() | drop,
        jitter=typical[0] > 0.1 + 1 / seen.sum() + 4 / values[0],
        typical=typical[0],
    )


def _table(values: Array) -> Table:
    each = values.mean(axis=2)
    return jnp.column_stack([each.mean(axis=1), each])


def _onward(values: Array) -> Array:
    """The sums from each frame to the last."""
    return along_time(np.triu(np.ones((len(values),) * 2, np.float32)), values)


def _median(values: Table, seen: PerFrame) -> Float[Array, " columns"]:
    """By counting, as a sort is slow on a CPU."""
    measured = seen[:, None] > 0
    below = ((values[None] < values[:, None]) & measured[None]).sum(axis=1)
    return jnp.where(measured & (below <= seen.sum() // 2), values, -np.inf).max(axis=0)
