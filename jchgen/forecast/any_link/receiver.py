"""From CSI as a receiver reports it to the channel's own history.

Each repair must raise the likelihood under the history's Doppler spectrum, which is estimated with
it. So clean input passes unchanged, and skips nearly all of the work.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int, Key, PRNGKeyArray

from jchgen.forecast.any_link import locking
from jchgen.forecast.any_link.filtering import Frames, History
from jchgen.forecast.any_link.gaps import Gaps, from_other_entries, from_other_frames
from jchgen.forecast.any_link.jumps import Jump, strongest_jump
from jchgen.forecast.any_link.locking import Correction, Tones
from jchgen.forecast.any_link.spectrum import PerFrame, Spectrum, along_time, gram_of
from jchgen.forecast.cells import Grid
from jchgen.forecast.findings import Findings
from jchgen.nets.wiener_layer import power_of
from jchgen.radio.panels import Panel

Futures = Complex[Array, "draws horizon antennas subcarriers"]

MOST_ROUNDS, NEWTON_ROUNDS, FILLING_ROUNDS = 24, 6, 3
ITERATIONS_PER_ROUND = 2
STEADY_COHERENCE = 0.8
# What turning the frames must gain, in nats for each value, beyond what it gains by chance.
LEAST_GAIN = 0.15


class Receiver(NamedTuple):
    """How it would report the channel's future."""

    reference: Complex[Array, "antennas subcarriers"]
    """Its gain, phase and timing. Zero where it measures nothing."""
    constant: Complex[Array, "antennas subcarriers"]
    noise: Float[Array, "antennas subcarriers"]
    gain_jitter: Float[Array, ""]
    """Both are standard deviations."""
    raw: Bool[Array, ""]

    def measure(self, keys: Key[Array, " draws"], futures: Futures) -> Futures:
        """With a raw receiver's own errors."""

        def measured(key: PRNGKeyArray, future: Frames) -> Frames:
            gain_key, noise_key = jax.random.split(key)
            gain = 1 + self.gain_jitter * jax.random.normal(gain_key, (len(future), 1, 1))
            noise = jax.random.normal(noise_key, future.shape, future.dtype)
            return future * gain + self.noise[None] * noise

        return _if(self.raw, partial(jax.vmap(measured), keys), futures)

    def report(self, futures: Futures) -> Futures:
        return futures * self.reference[None, None] + self.constant[None, None]


class _Repair(NamedTuple):
    csi: Frames
    """Of unit power."""
    seen: PerFrame
    spectrum: Spectrum
    correction: Correction
    jumps: Complex[Array, "frames antennas"]
    """The factors besides `correction`."""
    lasting: Complex[Array, " antennas"]
    unlocked: Bool[Array, ""]
    raw: Bool[Array, ""]
    """Whether every frame has had a correction of its own."""
    by_antenna: Bool[Array, ""]
    typical: Float[Array, ""]
    """As `Jump` has it."""

    def refitted(self, iterations: Array) -> "_Repair":
        csi = self.csi * self.seen[:, None, None]
        unit = jax.lax.rsqrt(power_of(csi).mean() / self.seen.mean())
        spectrum = self.spectrum.refit(gram_of(csi * unit), self.seen, iterations)
        return self._replace(
            csi=csi * unit, spectrum=spectrum, jumps=self.jumps * unit, lasting=self.lasting * unit
        )

    @property
    def entropy(self) -> Float[Array, ""]:
        """The negative log-likelihood of a value, but for a constant (Szegő)."""
        return jnp.log(self.spectrum.density).mean()


def repair(
    csi: Frames, times: PerFrame, tones: Tones, panel: Panel
) -> tuple[History, Receiver, Findings]:
    """`csi` has zeros where nothing was measured, and is of about unit power."""
    # Across a longer span, the spectrum's bins could not tell one lag from another.
    last = jnp.where((csi != 0).any(axis=(1, 2)), times, times[0]).max()
    gaps = Gaps.of(csi * (last - times < 2 * len(times))[:, None, None])
    seen, csi = gaps.frames.astype(jnp.float32), csi * gaps.seen
    unit = jax.lax.rsqrt(power_of(csi).mean() / seen.mean())
    csi, (frames, antennas, _), no = csi * unit, csi.shape, jnp.array(False)
    nothing = Correction(jnp.zeros(frames), jnp.zeros((frames, antennas)), jnp.zeros(frames))
    ones = jnp.ones((frames, antennas), jnp.complex64)
    guess, iterations = Spectrum.first_guess(gram_of(csi), times, seen)
    given = _Repair(csi, seen, guess, nothing, ones, ones[0], no, no, no, jnp.zeros(()))
    best = _most_likely(given, iterations, gaps, tones)
    csi = _if(
        ~gaps.live.all(), partial(from_other_entries, dead=~gaps.live, grid=Grid(panel)), best.csi
    )
    spectrum = best.spectrum._replace(
        density=best.spectrum.density * power_of(csi).mean() / best.seen.mean()
    )
    history = History(csi, times, _weights(best, gaps), spectrum)
    return history, _receiver(best, gaps, tones, unit), _found(best, gaps)


def _most_likely(given: _Repair, iterations: Array, gaps: Gaps, tones: Tones) -> _Repair:
    """Of the history as it is, and turned in each way that `locking.matched` offers."""
    _, antennas, subcarriers = given.csi.shape
    unturned = jax.tree.map(lambda x: jnp.stack([x] * 3), given.correction), jnp.zeros(3, bool)
    unsteady = locking.coherence(given.csi) < STEADY_COHERENCE
    turned, erratic = _if(
        unsteady, lambda _: locking.matched(given.csi, given.seen, tones), unturned
    )
    margins = LEAST_GAIN + 2 / jnp.array([antennas * subcarriers] * 2 + [subcarriers])

    def turn(way: Int[Array, ""], x: _Repair) -> _Repair:
        correction = jax.tree.map(lambda values: values[way], turned)
        csi, yes = x.csi * correction.factors(tones), jnp.array(True)
        return x._replace(csi=csi, correction=correction, unlocked=yes, by_antenna=way > 0)

    def attempt(state: tuple[Array, _Repair]) -> tuple[Array, _Repair]:
        way, best = state  # the first leaves the frames as they are
        start = _if(way >= 0, partial(turn, way), given)
        bar = jnp.where(way < 0, np.inf, best.entropy - best.typical - margins[way])
        needed = jnp.where(way < 0, iterations, jnp.maximum(iterations, 5))
        settled, better = _settled(start, needed, bar, gaps, tones, ~erratic[0])
        following = jnp.where(erratic & (np.arange(3) > way), np.arange(3), 3).min()
        return following, _if(better, lambda _: settled, best)

    return jax.lax.while_loop(lambda state: state[0] < 3, attempt, (jnp.int32(-1), given))[1]


class _Round(NamedTuple):
    repair: _Repair
    number: Int[Array, ""]
    corrections: Int[Array, ""]
    going: Bool[Array, ""]
    better: Bool[Array, ""]


def _settled(
    start: _Repair, iterations: Array, bar: Array, gaps: Gaps, tones: Tones, may_jitter: Array
) -> tuple[_Repair, Bool[Array, ""]]:
    """Also whether its entropy began below the `bar`. If not, it is left at that.

    Each round fits the spectrum, and then fills holes, undoes a jump or corrects every frame.
    """
    has_holes = gaps.holes.any()

    def fill(x: _Repair) -> _Repair:
        holes = gaps.holes & (x.seen > 0)[:, None, None]
        return x._replace(csi=from_other_frames(x.csi, holes, x.spectrum.precision))

    def undo(jump: Jump, x: _Repair) -> _Repair:
        return x._replace(
            csi=x.csi * jump.factors[..., None],
            seen=x.seen * ~jump.dropped,
            jumps=x.jumps * jump.factors,
            lasting=x.lasting * jump.lasting,
            by_antenna=x.by_antenna | jump.by_antenna,
        )

    def correct(x: _Repair) -> _Repair:
        state = x.csi, x.seen, x.spectrum.precision, tones, x.correction, ~x.unlocked
        step = locking.newton_step(*state)
        correction = jax.tree.map(jnp.add, x.correction, step)
        return x._replace(
            csi=x.csi * step.factors(tones), correction=correction, raw=jnp.array(True)
        )

    def advance(state: _Round) -> _Round:
        x, number, corrections, _, better = state
        x = x.refitted(jnp.where(number == 0, iterations, ITERATIONS_PER_ROUND))
        better |= x.entropy < bar
        x = _if(has_holes & better, fill, x)
        filling = has_holes & (number < FILLING_ROUNDS)
        jump = strongest_jump(x.csi, x.seen, x.spectrum.precision)
        x = x._replace(typical=jump.typical)
        free = better & (number < MOST_ROUNDS)
        jumps = free & jump.found & ~filling
        corrects = x.unlocked | x.raw | jump.jitter & may_jitter & ~filling
        corrects &= free & ~jumps & (corrections < NEWTON_ROUNDS)
        x = _if(corrects, correct, _if(jumps, partial(undo, jump), x))
        return _Round(
            x, number + 1, corrections + corrects, better & filling | jumps | corrects, better
        )

    first = _Round(start, jnp.int32(0), jnp.int32(0), jnp.array(True), jnp.array(False))
    last = jax.lax.while_loop(lambda state: state.going, advance, first)
    return last.repair, last.better


def _receiver(x: _Repair, gaps: Gaps, tones: Tones, unit: Array) -> Receiver:
    """One that does not keep its phase goes on with the last frame's."""
    last = len(x.seen) - 1 - x.seen[::-1].argmax()
    at_last = jax.tree.map(lambda values: values[last][None], x.correction)
    turn = at_last._replace(log_gain=jnp.zeros(1)).factors(tones)[0]
    turn *= (jnp.sign(x.jumps[last]) * abs(x.lasting))[:, None]
    undone = jnp.where(x.unlocked, turn, x.lasting[:, None]) * unit
    cost = (x.csi.conj() * along_time(x.spectrum.precision, x.csi)).real.sum(axis=0) / x.seen.sum()
    noise = x.spectrum.noise(x.csi[0].size) * jnp.maximum(cost, 0)
    jitter = (x.correction.log_gain**2 * x.seen).sum() / x.seen.sum()
    return Receiver(gaps.live / undone, gaps.constant, noise**0.5, jitter**0.5, x.raw)


def _weights(x: _Repair, gaps: Gaps) -> PerFrame:
    """A filled hole errs by as much as the other frames can tell of it."""
    noise = x.spectrum.noise(x.csi[0].size)
    error = 1 / (x.spectrum.precision.diagonal().real + 1 - x.seen)
    return x.seen * noise / (noise + gaps.holes.mean(axis=(1, 2)) * error)


def _found(x: _Repair, gaps: Gaps) -> Findings:
    changed = (abs(x.jumps / x.lasting[None] - 1) > 0.01).any(axis=1) & (x.seen > 0)
    return Findings(
        unlocked=x.unlocked,
        jitter=x.raw & ~x.unlocked,
        jumps=changed.any() & ~x.by_antenna,
        antenna_jumps=x.by_antenna,
        bad_frames=(gaps.frames & (x.seen == 0)).any(),
        repeated_frames=gaps.repeated.any(),
        missing_frames=(~gaps.frames & ~gaps.repeated).any(),
        missing_values=gaps.holes.any(),
        null_tones=(~gaps.live & (gaps.constant == 0)).any(),
        constant_tones=(gaps.constant != 0).any(),
        too_fast=jnp.array(False),
    )


def _if[T](needed: Bool[Array, ""], change: Callable[[T], T], value: T) -> T:
    """As a loop of one pass or none: under `vmap`, `cond` would always compute its branch."""
    return jax.lax.while_loop(
        lambda state: state[0], lambda state: (jnp.array(False), change(state[1])), (needed, value)
    )[1]
