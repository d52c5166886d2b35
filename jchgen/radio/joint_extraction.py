"""Find the paths within wideband channels, by refining all of a channel's paths together.

A path has five frequencies, in radians per step: along the UE's columns and rows, the BS's, and
the subcarriers. Fitted together, paths are told apart far below the resolution of any one axis.
That needs float64.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Complex, Float

from jchgen.base.console import progress
from jchgen.base.devices import on_cpu
from jchgen.base.matrices import inverse_root
from jchgen.base.threads import CORES, in_threads
from jchgen.radio.band import Band
from jchgen.radio.extraction import by_pair, wrapped
from jchgen.radio.noise import white_power
from jchgen.radio.panels import Site

STEPS_PER_PATH, LAST_STEPS = 3, 16
SEARCHED_TAPS = 4
# A rest below this share of the power is rounding.
LEAST_REST = 1e-9
# On the gains, for each share of rest. Without it, close paths cancel with huge gains.
RIDGE = 0.02
# White noise disturbs a path as much as if this many cells' worth of it lay on the path.
NOISY_CELLS = 100
# An extraction's true errors, over those that it states for the worst rest.
ERROR_SHARE = 0.15
ACCELERATOR_VALUES = 2**22


class Found(NamedTuple):
    """Of channels at unit mean power. The strongest path is first, and unused ones have no gain."""

    frequencies: Float[Any, "*users paths 5"]
    gains: Complex[Any, "*users paths pairs"]
    """At the band's reference, between the panels' centres."""
    errors: Float[Any, "*users paths 5"]
    """Of `frequencies`: their standard deviation, if all the rest but noise were in one cell."""
    rest: Float[Any, "*users"]
    """The share of the power that the paths leave unexplained."""
    noise: Float[Any, "*users"]
    """The part of that which is white."""


class _Fit(NamedTuple):
    """With the gains at their best, as in variable projection."""

    frequencies: Float[Array, "5 paths"]
    gains: Complex[Array, "paths pairs"]
    cost: Float[Array, ""]
    descent: Float[Array, " 5*paths"]
    curvature: Float[Array, "5*paths 5*paths"]


def extract_jointly(
    site: Site, band: Band, channels: Complex[np.ndarray, "n ue bs subcarriers"], count: int
) -> Found:
    """Up to `count` paths of each channel: those that stand out from its noise."""
    size = 1 if on_cpu() else max(ACCELERATOR_VALUES // channels[0].size, 1)
    size = min(size, len(channels))

    def some(start: int) -> Found:
        exact = channels.take(range(start, start + size), 0, mode="clip").astype(np.complex128)
        exact /= np.sqrt((abs(exact) ** 2).mean(axis=(1, 2, 3), keepdims=True))
        with jax.enable_x64():
            return jax.device_get(_extract(site.panels.grid, band, count, by_pair(site, exact)))

    starts = range(0, len(channels), size)
    with progress("finding paths", len(channels)) as bar:
        parts = [some(0)]  # before threads race to compile it
        for part in in_threads(some, starts[1:], CORES):
            parts.append(part)
            bar.advance(size)
    return Found(*(np.concatenate(x)[: len(channels)] for x in zip(*parts, strict=True)))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _extract(grid: tuple[int, ...], band: Band, count: int, channels: Array) -> Found:
    each = partial(_pursue, grid, band, count)
    if len(channels) == 1:  # under vmap, a loop would copy its state and run both sides of a choice
        return jax.tree.map(lambda x: x[None], each(channels[0]))
    return jax.vmap(each)(channels)


def _pursue(
    grid: tuple[int, ...],
    band: Band,
    count: int,
    channel: Complex[Array, "pairs ue_places bs_places subcarriers"],
) -> Found:
    """Add a path at the rest's peak, then take Levenberg-Marquardt steps with all, in turn."""
    axes = [np.arange(n) - (n - 1) / 2 for n in grid] + [-band.steps]
    scales = np.array([max(np.mean(x**2), 0.25) for x in axes]).repeat(count)
    # Noise alone seldom has a peak above this share of its power.
    chance = (len(channel) + 2.5 * np.log(channel.size)) / channel.size

    def refine(frequencies: Array, used: Array, rest: Array, steps: Array) -> _Fit:
        def step(_: Array, state: tuple[_Fit, Array, Array]) -> tuple[_Fit, Array, Array]:
            best, trial, damping = state
            tried = _fit(axes, channel, trial, used, RIDGE * rest + LEAST_REST)
            better = tried.cost < best.cost
            best = jax.tree.map(partial(jnp.where, better), tried, best)
            damping *= jnp.where(better, 0.15, 20)
            move = cho_solve(cho_factor(damped(best, damping, rest)), best.descent)
            return best, best.frequencies + move.reshape(5, count), damping

        return lax.fori_loop(0, steps + 1, step, (blank, frequencies, 0.01))[0]

    def damped(fit: _Fit, damping: Any, rest: Array) -> Array:
        diagonal = damping * fit.curvature.diagonal() + scales * (0.01 * rest + 1e-12)
        return fit.curvature + jnp.diag(diagonal)

    def grow(
        state: tuple[_Fit, Array, Array, Array, Array],
    ) -> tuple[_Fit, Array, Array, Array, Array]:
        fit, found, *_ = state
        ue, bs, tones = _factors(_lines(axes, fit.frequencies))
        waves = fit.gains.T[:, None, None] * ue.T[None, :, None] * bs.T[None, None]
        left = channel - waves @ tones
        rest = jnp.mean(left.real**2 + left.imag**2)
        peak, power = _peak(grid, band, left)
        # Each path has fitted some of the noise.
        free = 1 - found * (len(channel) + sum(len(x) > 1 for x in axes) / 2) / channel.size
        noise = white_power(left.reshape(len(left), *grid, -1).astype(np.complex64)) / free.clip(
            0.3
        )
        stands_out = (power > chance * jnp.maximum(0.5 * rest, 0.7 * noise)) & (rest > LEAST_REST)
        more = (found == 0) | stands_out & (found < count)
        frequencies = _wrapped(band, fit.frequencies)
        frequencies = jnp.where(
            more & (jnp.arange(count) == found)[None], peak[:, None], frequencies
        )
        found += more
        steps = jnp.where(more, STEPS_PER_PATH, LAST_STEPS)
        return refine(frequencies, jnp.arange(count) < found, rest, steps), found, rest, noise, more

    zeros = jnp.zeros((5, count)), jnp.zeros((count, len(channel)), complex)
    blank = _Fit(*zeros, jnp.array(np.inf), jnp.zeros(5 * count), jnp.zeros((5 * count,) * 2))
    start = blank, jnp.array(0), jnp.array(1.0), jnp.array(0.0), jnp.array(True)
    fit, _, rest, noise, _ = lax.while_loop(lambda state: state[-1], grow, start)

    rest = jnp.clip(fit.cost, LEAST_REST, rest + LEAST_REST)
    variances = jnp.sum(inverse_root(damped(fit, 1e-9, rest)) ** 2, axis=1)
    frequencies = _wrapped(band, fit.frequencies)
    # A turn of 2π changes the sign at the centre of an even line.
    turned = jnp.array([x[0] for x in axes]) @ (fit.frequencies - frequencies)
    gains = fit.gains * jnp.exp(1j * turned)[:, None]
    order = jnp.argsort(-jnp.sum(abs(gains) ** 2, axis=1))
    noise = jnp.minimum(noise, rest)
    harmful = rest - noise * max(1 - NOISY_CELLS / channel.size, 0)
    errors = jnp.sqrt(harmful * variances).reshape(5, count)
    return Found(frequencies.T[order], gains[order], errors.T[order], rest, noise)


def _wrapped(band: Band, frequencies: Float[Array, "5 paths"]) -> Float[Array, "5 paths"]:
    delays = frequencies[4] % (2 * np.pi * band.period) if band.period else frequencies[4]
    return jnp.vstack([wrapped(frequencies[:4]), delays])


def _lines(axes: list[np.ndarray], frequencies: Float[Array, "5 paths"]) -> list[Array]:
    phases = (rate[:, None] * x[None] for rate, x in zip(frequencies, axes, strict=True))
    return [lax.complex(jnp.cos(x), jnp.sin(x)) for x in phases]


def _factors(lines: list[Array]) -> tuple[Array, Array, Array]:
    """Each path's wave over the UE's places, the BS's, and the subcarriers."""
    ue, bs = (lines[n][:, :, None] * lines[n + 1][:, None] for n in (0, 2))
    return ue.reshape(len(ue), -1), bs.reshape(len(bs), -1), lines[4]


def _fit(
    axes: list[np.ndarray], channel: Array, frequencies: Array, used: Array, ridge: Array
) -> _Fit:
    """Inner products of waves and of their derivatives split into one factor for each axis."""
    count, lines = len(used), _lines(axes, frequencies)
    lines[0] *= used[:, None]
    moments = []
    for line, x in zip(lines, axes, strict=True):
        powers = np.stack([x**0, 1j * x, x**2]) / len(x)
        moments.append(jnp.einsum("kn,mln->mkl", line.conj(), powers[:, None] * line[None]))

    def product(*derived: int) -> Array:
        """⟨wave, derivative⟩ along one axis, or ⟨derivative, derivative⟩ along two."""
        result = moments[0][derived.count(0)]
        for axis in range(1, 5):
            result *= moments[axis][derived.count(axis)]
        return -result if len(set(derived)) == 2 else result

    ue, bs, tones = (x.conj().T for x in _factors(lines))
    flat = channel.reshape(-1, len(tones))
    taps = flat @ jnp.hstack([tones, -1j * axes[4][:, None] * tones]) / channel[0].size
    taps = taps.reshape(len(channel), -1, 2, count) * (ue[:, None] * bs[None]).reshape(
        1, -1, 1, count
    )
    places = np.stack(np.meshgrid(*axes[:4], indexing="ij")).reshape(4, -1)
    plain, by_delay = taps.sum(axis=1).transpose(1, 2, 0)
    by_angle = jnp.einsum("an,qnk->akq", -1j * places, taps[:, :, 0]).reshape(4 * count, -1)

    mixed = jnp.hstack([product(a) for a in range(5)])
    root = inverse_root(product() + ridge * jnp.eye(count))
    gains = root @ (root.conj().T @ plain)
    shared = root.conj().T @ mixed
    each = jnp.tile(gains, (5, 1))
    left = jnp.vstack([by_angle, by_delay]) - mixed.conj().T @ gains
    own = jnp.block([[product(a, b) for b in range(5)] for a in range(5)])
    curvature = (own - shared.conj().T @ shared) * (each.conj() @ each.T)
    return _Fit(
        frequencies,
        gains,
        1 - jnp.mean(jnp.sum(gains.conj() * plain, axis=0).real),
        jnp.mean((each.conj() * left).real, axis=1),
        curvature.real / len(channel),
    )


def _peak(grid: tuple[int, ...], band: Band, channel: Array) -> tuple[Float[Array, " 5"], Array]:
    """The frequencies of the strongest wave on a grid, and its power."""
    bins, length, delays = band.search_grid()
    spectrum = jnp.zeros((*channel.shape[:-1], length), np.complex64)
    taps = jnp.fft.ifft(spectrum.at[..., bins].add(channel.astype(np.complex64)), norm="forward")
    profile = jnp.sum(taps.real**2 + taps.imag**2, axis=(0, 1, 2)) * np.isfinite(delays)
    top = lax.top_k(profile, min(SEARCHED_TAPS, length))[1]
    fine = [max(2 * n, 6) if n > 1 else 1 for n in grid]
    beams = jnp.fft.fft2(taps[..., top].reshape(len(taps), *grid, -1), fine[2:], axes=(3, 4))
    beams = jnp.fft.fft2(beams, fine[:2], axes=(1, 2))
    power = jnp.mean(beams.real**2 + beams.imag**2, axis=0)
    *beam, tap = jnp.unravel_index(power.argmax(), power.shape)
    turns = jnp.append(jnp.stack(beam) / np.array(fine), jnp.asarray(delays)[top[tap]])
    return 2 * np.pi * turns, power.max() / float(channel[0].size) ** 2
