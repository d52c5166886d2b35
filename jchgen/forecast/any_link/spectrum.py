"""The Doppler spectrum of a whole history, and the band that holds it. Times are in frames.

The estimate is the iterative adaptive approach (Yardibi et al., 2010). It has no side lobes, takes
gaps and uneven times, and needs no more than one series.
"""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
from scipy.special import gammaincinv

from jchgen.nets import hermitian
from jchgen.nets.any_link_net import BINS, Overview
from jchgen.nets.wiener_layer import NOISE_FLOOR, Band, exact_product, slepian

Square = Complex[Array, "frames frames"]
PerFrame = Float[Array, " frames"]

ITERATIONS, ITERATIONS_WITH_GAPS = 3, 8
# The share of the spectrum that is taken for noise alone, and of the power that the band may miss.
QUIET_SHARE, MISSED_SHARE = 0.15, 1e-3
# More cells than this may share their noise, so its level is not trusted to be any more even.
MOST_INDEPENDENT_CELLS = 256
WIDTH_RATIO, SPARE_RANK = 0.88, 3


class Spectrum(NamedTuple):
    tones: Complex[Array, "frames dopplers"]
    density: Float[Array, " dopplers"]
    """From −½ to ½ a cycle per frame. White noise reads as its variance."""
    precision: Square
    """The inverse of the frames' covariance, with zeros at those not measured."""

    @classmethod
    def first_guess(cls, gram: Square, times: PerFrame, seen: PerFrame) -> tuple["Spectrum", Array]:
        """A periodogram, and the iterations that it needs. `seen` is 1 or 0 for each frame."""
        tones = phasor(times[:, None] * _dopplers(len(times))[None])
        window = seen * np.hanning(len(times) + 2)[1:-1].astype(np.float32)
        tapered = tones * (window / jnp.linalg.norm(window))[:, None]
        even = (abs(jnp.diff(times) - 1) < 0.01).all() & seen.all()
        guess = cls(tones, _form(tapered, gram) + NOISE_FLOOR, gram)
        return guess, jnp.where(even, ITERATIONS, ITERATIONS_WITH_GAPS)

    def refit(self, gram: Square, seen: PerFrame, iterations: int | Array) -> "Spectrum":
        tones, gram = self.tones * seen[:, None], gram + NOISE_FLOOR * jnp.diag(seen)

        def update(_: int, state: tuple[Array, Square]) -> tuple[Array, Square]:
            density, floor = state[0], state[0].min()
            lines = tones * ((density - floor) / len(density))[None]
            covariance = exact_product(lines, tones.conj().T) + floor * jnp.eye(len(seen))
            precision = inverse(covariance) * (seen[:, None] * seen[None])
            filters = exact_product(precision, tones)
            gains = (tones.conj() * filters).real.sum(0)
            return jnp.maximum(seen.sum() * _form(filters, gram) / gains**2, NOISE_FLOOR), precision

        density, precision = jax.lax.fori_loop(0, iterations, update, self[1:])
        misfit = (precision * gram.conj()).real.sum() / seen.sum()
        return Spectrum(self.tones, density, precision / misfit)

    def noise(self, cells: int) -> Float[Array, ""]:
        return jnp.quantile(self.density, QUIET_SHARE) / _noise_quantile(cells, QUIET_SHARE)

    def overview(
        self, cells: int, times: PerFrame, weights: PerFrame, ahead: Float[Array, " horizon"]
    ) -> tuple[Overview, Complex[Array, "rank frames"]]:
        """Also the rows that project a history on the band. A frame's noise goes as 1/`weights`.

        Times count from the last measured frame.
        """
        widths, bases = _bands(len(times))
        # Only at whole frames is a shift the same as that shift plus a cycle.
        periodic = (abs(_wrapped(jnp.concatenate([times, ahead]))) < 0.01).all()
        level, centre = self._band(cells, widths, periodic)
        width = jnp.asarray(widths)[level]
        # A line between two bins would fade from the forecast, so the strongest gets its own.
        centre += _wrapped(_wrapped(self._peak() - centre) * BINS / width) * width / BINS
        dopplers = centre + width * (np.arange(BINS, dtype=np.float32) / BINS - 0.5)

        ages = np.arange(len(times), dtype=np.float32)
        between = jax.nn.relu(1 - abs(ages[:, None] + times[None]))
        basis = exact_product(jnp.asarray(bases)[level], between) * (weights**0.5)[None]
        rows = _orthonormal(basis) * (weights**0.5 * phasor(-centre * times))[None]
        atoms = exact_product(rows, phasor(times[:, None] * dopplers[None]))

        grid = _dopplers(len(times))
        reach = jnp.maximum(width / BINS, 1 / len(grid))
        near = jax.nn.relu(1 - abs(_wrapped(dopplers[:, None] - grid[None])) / reach)
        overview = Overview(
            Band(atoms, phasor(ahead[:, None] * dopplers[None])),
            width,
            frames=(abs(atoms[:, BINS // 2]) ** 2).sum(),
            lags=ahead,
            density=exact_product(near, self.density) / near.sum(1),
            noise=self.noise(cells),
        )
        return overview, rows

    def _band(self, cells: int, widths: np.ndarray, periodic: Array) -> tuple[Array, Array]:
        """The narrowest of `widths` that holds what stands above the noise, and its centre."""
        count, frames = len(self.density), len(self.tones)
        ceiling = 1.1 * self.noise(cells) * _noise_quantile(cells, 1 - 0.02 / frames)
        excess = jax.nn.relu(self.density - ceiling)
        # The margin is for the slopes that the noise hides.
        reach = np.floor((widths - 0.5 / frames) * count / 2).astype(int)[:, None]
        running = jnp.cumsum(jnp.concatenate([excess * periodic, excess, excess * periodic]))
        at = count + np.arange(count)[None]
        held = running[at + reach] - running[at - reach - 1]
        enough = held > (1 - MISSED_SHARE) * excess.sum()
        level = jnp.maximum(enough.any(axis=1).sum() - 1, 0)
        # Of the centres that would do, the nearest to their mean. In a full band, to the power's.
        choices, turns = (
            jnp.where(level > 0, enough[level], self.density),
            phasor(_dopplers(frames)),
        )
        nearness = (turns * (choices * turns).sum().conj()).real
        centre = jnp.where(choices > 0, nearness, -np.inf).argmax() / count - 0.5
        return level, centre * (periodic | (level > 0))

    def _peak(self) -> Float[Array, ""]:
        count, top = len(self.density), self.density.argmax()
        before, at, after = self.density[(top + np.arange(-1, 2)) % count]
        return (top + (after - before) / (before + at + after)) / count - 0.5


def gram_of(frames: Complex[Array, "frames ..."], others: Array | None = None) -> Square:
    """The mean over antennas and subcarriers of each frame times the conjugate of each other."""
    rows, columns = (x.reshape(len(x), -1) for x in (frames, frames if others is None else others))
    return exact_product(rows, columns.conj().T) / rows.shape[1]


def along_time(matrix: Any, frames: Complex[Array, "frames ..."]) -> Complex[Array, "rows ..."]:
    return exact_product(matrix, frames.reshape(len(frames), -1)).reshape(-1, *frames.shape[1:])


def rank_of(frames: int) -> int:
    return min(frames, 14 if frames <= 32 else 20)


def phasor(cycles: Float[Any, "*shape"]) -> Complex[Array, "*shape"]:
    phase = 2 * np.pi * _wrapped(cycles)
    return jax.lax.complex(jnp.cos(phase), jnp.sin(phase))


def inverse(matrix: Square) -> Square:
    return hermitian.unpack(hermitian.inverse(hermitian.pack(matrix)))


def _dopplers(frames: int) -> Float[np.ndarray, " dopplers"]:
    return np.linspace(-0.5, 0.5, max(4 * frames, 64), endpoint=False, dtype=np.float32)


def _wrapped(cycles: Array) -> Array:
    return cycles - jnp.round(cycles)


def _form(vectors: Complex[Array, "frames n"], matrix: Square) -> Float[Array, " n"]:
    return (vectors.conj() * exact_product(matrix, vectors)).real.sum(0)


def _noise_quantile(cells: int, share: float) -> float:
    """Of the density of unit noise, which is a mean over `cells`."""
    cells = min(cells, MOST_INDEPENDENT_CELLS)
    return float(gammaincinv(cells, share) / cells)


@cache
def _bands(
    frames: int,
) -> tuple[Float[np.ndarray, " levels"], Float[np.ndarray, "levels rank age"]]:
    """From the widest down. The rank is fixed, so a wide band's basis holds fewer frames."""
    rank, levels = rank_of(frames), 1 + int(max(np.log(4 / frames) / np.log(WIDTH_RATIO), 0))
    widths, bases = WIDTH_RATIO ** np.arange(levels), np.zeros((levels, rank, frames))
    for width, basis in zip(widths, bases, strict=True):
        length = int(np.clip((rank - SPARE_RANK) / width, rank, frames))
        basis[:, :length] = slepian(length, width / 2)[:rank]
    return widths.astype(np.float32), bases.astype(np.float32)


def _orthonormal(rows: Float[Array, "rank frames"]) -> Float[Array, "rank frames"]:
    """By Newton and Schulz. A direction that no frame measures stays at zero."""
    gram = exact_product(rows, rows.T)
    skewed = abs(gram - jnp.eye(len(rows))).max() > 1e-3
    rows *= jnp.where(skewed, jax.lax.rsqrt(abs(gram).sum(1).max()), 1)

    def step(_: int, rows: Array) -> Array:
        return 1.5 * rows - 0.5 * exact_product(exact_product(rows, rows.T), rows)

    return jax.lax.fori_loop(0, 12 * skewed, step, rows)
