"""A differentiable Wiener filter for many short complex series, each with its own spectrum.

A series is a sum of tones on a grid of Doppler bins, plus white noise. Within a band, T frames have
only about 2·band·T degrees of freedom, so the work is done on that many Slepian sequences.

Complex values are pairs of planes.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from jchgen.nets import hermitian
from jchgen.nets.hermitian import Packed, settled

Spectrum = Float[Array, "*cells bins"]
Amplitudes = Float[Array, "*cells 2 bins"]
Coefficients = Float[Array, "2 rank cells"]
PerCell = Float[Array, "*cells 1"]
Future = Complex[Array, "batch beams taps horizon"]

# The least noise, relative to the signal. It keeps the inverse within float32.
LOADING = 3e-4
# An SNR of 33 dB. Cleaner input counts as that, or it could derail the spectrum.
NOISE_FLOOR = 5e-4
LEAST_ERROR = 1e-5

exact_product = partial(jnp.matmul, precision="highest")


class Band(NamedTuple):
    """The tones of the Doppler bins."""

    atoms: Complex[Any, "rank bins"]
    """Over the history, in an orthonormal basis."""
    ahead: Complex[Any, "horizon bins"]

    def matched(self, x: Coefficients, cells: tuple[int, ...]) -> Amplitudes:
        """Aᴴx."""
        rows = x.reshape(-1, x.shape[-1]).T
        return exact_product(rows, _real_form(self.atoms)).reshape(*cells, 2, -1)

    def observed(self, amplitudes: Amplitudes) -> Coefficients:
        form = _real_form(self.atoms)
        rows = amplitudes.reshape(-1, form.shape[1])
        return exact_product(form, rows.T).reshape(2, -1, len(rows))

    def extrapolate(self, amplitudes: Amplitudes) -> Complex[Array, "*cells horizon"]:
        rows = amplitudes.reshape(*amplitudes.shape[:-2], -1)
        return jax.lax.complex(*jnp.split(exact_product(rows, _real_form(self.ahead).T), 2, -1))

    @property
    def outer(self) -> Float[Array, "rank*rank bins+1"]:
        """The covariance of each bin's tone, and last that of white noise."""
        rank = len(self.atoms)
        tones = hermitian.pack(self.atoms[:, None] * self.atoms[None].conj()).reshape(rank**2, -1)
        return jnp.column_stack([tones, np.eye(rank, dtype=np.float32).ravel()])


class Wiener(NamedTuple):
    """For the covariance R = A·diag(spectrum)·Aᴴ + noise·I."""

    band: Band
    spectrum: Spectrum
    noise: PerCell
    covariance: Packed
    precision: Packed

    @classmethod
    def of(cls, band: Band, spectrum: Spectrum, noise: PerCell) -> "Wiener":
        noise, rank = noise + LOADING * total(spectrum), len(band.atoms)
        powers = jnp.concatenate([spectrum, noise], axis=-1).reshape(noise.size, -1)
        covariance = exact_product(band.outer, powers.T).reshape(rank, rank, -1)
        precision = hermitian.inverse(jax.lax.stop_gradient(covariance))
        return cls(band, spectrum, noise, covariance, precision)

    def solve(self, x: Coefficients) -> Coefficients:
        """`x` may hold several copies of the cells, one after the other."""
        copies = x.reshape(*x.shape[:2], -1, self.noise.size)
        solved = hermitian.solve(self.covariance[:, :, None], self.precision[:, :, None], copies)
        return solved.reshape(x.shape)

    def correlate(self, x: Coefficients) -> Amplitudes:
        """AᴴR⁻¹x. Times the spectrum, it is the posterior mean of the amplitudes."""
        return self.band.matched(self.solve(x), self.noise.shape[:-1])

    def surprise(self, x: Coefficients) -> Float[Array, "*cells bins+1"]:
        """Above 1 where `x` has more power than R allows for: at each bin, and last in the noise.

        Multiplying the powers by it raises the likelihood.
        """
        cells, solved = self.noise.shape[:-1], self.solve(x)
        correlation = self.band.matched(solved, cells)
        found = jnp.concatenate([dot(correlation, correlation), energy(solved, cells)], axis=-1)
        expected = exact_product(
            settled(self.band.outer.T), self.precision.reshape(-1, found[..., 0].size)
        )
        return found / jnp.maximum(settled(expected).T.reshape(found.shape), 1e-6)

    def refine(self, amplitudes: Amplitudes, x: Coefficients) -> Amplitudes:
        """The posterior mean given `x`, if the prior's is `amplitudes`."""
        unexplained = x - self.band.observed(amplitudes)
        correlation = self.band.matched(self.solve(unexplained), amplitudes.shape[:-2])
        return amplitudes + _like(self.spectrum[..., None, :], amplitudes) * correlation

    def deviation(self, white: Float[Array, "*draws 2 bins+rank"]) -> Amplitudes:
        """Draws from the posterior, less its mean (Matheron's rule)."""
        bins = self.spectrum.shape[-1]
        prior = white[..., :bins] * _like(jnp.sqrt(self.spectrum / 2)[..., None, :], white)
        noise = white[..., bins:] * _like(jnp.sqrt(self.noise / 2)[..., None], white)
        return self.refine(prior, -jnp.moveaxis(noise.reshape(-1, *noise.shape[-2:]), 0, -1))


class Posterior(NamedTuple):
    mean: Future
    spread: Float[Array, "batch beams taps horizon"]
    """The learned factor on `deviation`."""
    wiener: Wiener
    scale: PerCell

    def first(self, count: int) -> "Posterior":
        """Of the batch."""
        band, spectrum, noise, *matrices = self.wiener
        matrices = [matrix[..., : noise[:count].size] for matrix in matrices]
        wiener = Wiener(band, spectrum[:count], noise[:count], *matrices)
        return Posterior(self.mean[:count], self.spread[:count], wiener, self.scale[:count])

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """Of the white noise that one draw of the whole batch takes."""
        return (*self.scale.shape[:-1], 2, sum(self.wiener.band.atoms.shape))

    def deviation(self, white: Float[Array, "*cells 2 bins+rank"]) -> Future:
        """A whole trajectory's departure from the mean."""
        future = self.wiener.band.extrapolate(self.wiener.deviation(white))
        return future * _like(self.scale, future)

    def loss(self, error: Future, deviation: Future) -> tuple[Array, Array]:
        """From the error of the forecast and one draw's `deviation`. Also the mean square error."""
        missed, drawn = power_of(error), power_of(deviation)
        per_frame = missed.mean(axis=(1, 2), keepdims=True) + LEAST_ERROR
        unit = per_frame + (drawn * self.spread**2).mean(axis=(1, 2), keepdims=True)
        drawn, missed, unit = jax.lax.stop_gradient((drawn, missed, unit))
        # Least where spread² × the draws' variance is the error's.
        mismatch = jnp.mean((missed / self.spread + drawn * self.spread) / unit)
        # The root, so that hopeless sequences do not drown the predictable ones.
        return jnp.sqrt(per_frame).mean() + 0.1 * mismatch, per_frame.mean()


def power_of(values: Complex[Array, "*shape"]) -> Float[Array, "*shape"]:
    return values.real**2 + values.imag**2


def total(values: Float[Array, "*cells n"]) -> PerCell:
    """The sum over the last axis, as a product, which XLA's CPU back end runs faster."""
    return exact_product(values, np.ones((values.shape[-1], 1), np.float32))


def dot(a: Float[Array, "*cells 2 n"], b: Float[Array, "*cells 2 n"]) -> Float[Array, "*cells n"]:
    """Re(a·b*)."""
    return a[..., 0, :] * b[..., 0, :] + a[..., 1, :] * b[..., 1, :]


def energy(x: Coefficients, cells: tuple[int, ...]) -> PerCell:
    return (x**2).sum(axis=(0, 1)).reshape(*cells, 1)


def slepian(frames: int, band: float) -> Float[np.ndarray, "order frames"]:
    """Most concentrated first.

    They are the eigenvectors of Slepian's tridiagonal matrix; `scipy.signal` is slow to import.
    """
    n = np.arange(frames)
    matrix = np.diag(((frames - 1) / 2 - n) ** 2 * np.cos(2 * np.pi * band))
    sequences = np.linalg.eigh(matrix + np.diag(n[1:] * (frames - n[1:]) / 2, -1))[1].T[::-1]
    return sequences * np.sign(sequences[:, :1])


def _like(values: Array, other: Array) -> Array:
    """With the leading axes of `other`."""
    return jax.lax.broadcast_to_rank(values, other.ndim)


def _real_form(matrix: Complex[Any, "m n"]) -> Float[Array, "2*m 2*n"]:
    return jnp.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
