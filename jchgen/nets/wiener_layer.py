"""A differentiable Wiener filter for many short complex series, each with its own spectrum.

A series is a sum of tones on a grid of Doppler bins, plus white noise. Within a band, T frames have
only about 2·band·T degrees of freedom, so the work is done on that many Slepian sequences. With
time counted from the middle of the history, all the covariances there are real.

Complex values are pairs of planes on the second axis from the end.
"""

import math
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

Spectrum = Float[Array, "*cells bins"]
Amplitudes = Float[Array, "*cells 2 bins"]
Coefficients = Float[Array, "*cells 2 rank"]
PerCell = Float[Array, "*cells 1"]

SPARE_RANK = 5
# XLA takes far longer to compile and run a larger elimination than its two halves.
MOST_UNROLLED = 14
# The least noise, relative to the signal. It keeps the factorisation within float32.
LOADING = 3e-4

exact_product = partial(jnp.matmul, precision="highest")
# XLA would otherwise fuse a chain of these sums, and compute the inner ones many times over.
settled = jax.lax.optimization_barrier


class Band:
    """The tones within ±`max_doppler` cycles per frame, over a history and a horizon."""

    def __init__(self, max_doppler: float, bins: int, history: int, horizon: int) -> None:
        self.rank = min(math.ceil(2 * max_doppler * history) + SPARE_RANK, history - 1)
        times = np.arange(history + horizon) - (history - 1) / 2
        tones = np.exp(2j * np.pi * times[:, None] * np.linspace(-max_doppler, max_doppler, bins))
        self._basis = _slepian(history, max_doppler)
        self.atoms = (self._basis @ tones[:history]).real[: self.rank].astype(np.float32)
        self._ahead = tones[history:].T.astype(np.complex64)

    def project(self, series: Complex[Array, "*cells history"]) -> tuple[Coefficients, PerCell]:
        """The part in the band, and the mean power of the rest, which is noise."""
        projected = exact_product(series, self._basis.T.astype(np.complex64))
        inside, outside = projected[..., : self.rank], projected[..., self.rank :]
        noise = total(outside.real**2 + outside.imag**2) / outside.shape[-1]
        return jnp.stack([inside.real, inside.imag], axis=-2), noise

    def extrapolate(self, amplitudes: Amplitudes) -> Complex[Array, "*cells horizon"]:
        cos, sin = (
            exact_product(amplitudes, part) for part in (self._ahead.real, self._ahead.imag)
        )
        return jax.lax.complex(cos[..., 0, :] - sin[..., 1, :], cos[..., 1, :] + sin[..., 0, :])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Wiener:
    """For the covariance R = A·diag(spectrum)·Aᵀ + noise·I. Its factor gets no gradient."""

    band: Band = field(metadata={"static": True})
    spectrum: Spectrum
    noise: PerCell
    whitener: Float[Array, "*cells rank rank"]

    @classmethod
    def factorise(cls, band: Band, spectrum: Spectrum, noise: PerCell) -> "Wiener":
        spectrum, rank = jax.lax.stop_gradient(spectrum), band.rank
        noise += LOADING * total(spectrum)
        outer = (band.atoms[:, None] * band.atoms).reshape(rank**2, -1)
        parts = np.column_stack([outer, np.eye(rank, dtype=np.float32).ravel()])
        powers = jnp.concatenate([spectrum, noise], axis=-1).reshape(-1, parts.shape[1])
        covariance = exact_product(parts, powers.T).reshape(rank, rank, -1)
        whitener = jnp.moveaxis(_inverse_cholesky(covariance), -1, 0)
        return cls(band, spectrum, noise, whitener.reshape(*noise.shape[:-1], rank, rank))

    def correlate(self, x: Coefficients) -> Amplitudes:
        """AᵀR⁻¹x. Times the spectrum, it is the posterior mean of the amplitudes."""
        # Sums of slices: as products, these many tiny matrices are several times slower.
        w, rank = self.whitener[..., None, :, :], range(x.shape[-1])
        white = settled(sum(w[..., :, k] * x[..., k, None] for k in rank))
        solved = settled(sum(w[..., k, :] * white[..., k, None] for k in rank))
        return exact_product(solved, self.band.atoms)

    def expected_correlation(self) -> Spectrum:
        """The mean power of `correlate` if the spectrum is right: the diagonal of AᵀR⁻¹A."""
        rank, bins = self.band.atoms.shape
        white = exact_product(settled(self.whitener.reshape(-1, rank)), self.band.atoms)
        white = white.reshape(*self.whitener.shape[:-1], bins)
        return settled(sum(white[..., k, :] ** 2 for k in range(rank)))

    def unobserved(self, amplitudes: Amplitudes, noise: Coefficients | float = 0.0) -> Amplitudes:
        """What is left of `amplitudes` once the filter has estimated them from their history."""
        observed = exact_product(amplitudes, self.band.atoms.T) + noise
        return amplitudes - self.spectrum[..., None, :] * self.correlate(observed)

    def deviation(self, normal: Float[Array, "*cells 2 bins_and_rank"]) -> Amplitudes:
        """A draw from the posterior, less its mean (Matheron's rule)."""
        bins = self.spectrum.shape[-1]
        prior = normal[..., :bins] * jnp.sqrt(self.spectrum / 2)[..., None, :]
        return self.unobserved(prior, normal[..., bins:] * jnp.sqrt(self.noise / 2)[..., None])


def total(values: Float[Array, "*cells n"]) -> PerCell:
    """The sum over the last axis, as a product, which XLA's CPU back end runs faster."""
    return exact_product(values, np.ones((values.shape[-1], 1), np.float32))


def dot(a: Float[Array, "*cells 2 n"], b: Float[Array, "*cells 2 n"]) -> Float[Array, "*cells n"]:
    """Re(a·b*)."""
    return a[..., 0, :] * b[..., 0, :] + a[..., 1, :] * b[..., 1, :]


def _inverse_cholesky(matrices: Float[Array, "rank rank cells"]) -> Float[Array, "rank rank cells"]:
    """L⁻¹ for R = L·Lᵀ, by elimination. Its columns take the place of those that R is cleared of.

    All cells take each step together. LAPACK takes them one by one, and jaxlib's calls of it
    deadlock if they come from as many threads or CPU devices as there are cores.
    """
    if (rank := len(matrices)) > MOST_UNROLLED:
        times, half = partial(jnp.einsum, precision="highest"), rank // 2
        first = _inverse_cholesky(matrices[:half, :half])
        below = times("ikc,jkc->ijc", matrices[half:, :half], first)
        second = _inverse_cholesky(matrices[half:, half:] - times("ikc,jkc->ijc", below, below))
        corner = -times("ikc,kjc->ijc", second, times("ikc,kjc->ijc", below, first))
        top = jnp.pad(first, ((0, 0), (0, rank - half), (0, 0)))
        return jnp.concatenate([top, jnp.concatenate([corner, second], axis=1)])
    index, rest, rows = np.arange(rank)[:, None], matrices, []
    for k in range(rank):
        row = jnp.where(index == k, 1, rest[0]) / jnp.sqrt(rest[0, k])
        rows.append(jnp.where(index <= k, row, 0))
        # What is left of R is symmetric, so this row also holds the pivot's column.
        rest = jnp.where(index == k, 0, rest[1:]) - row[k + 1 :, None] * row
    return jnp.stack(rows)


def _slepian(frames: int, band: float) -> Complex[np.ndarray, "order frames"]:
    """Most concentrated first. The odd ones are turned by −j, which makes a tone's part real.

    They are the eigenvectors of Slepian's tridiagonal matrix; `scipy.signal` is slow to import.
    """
    n = np.arange(frames)
    matrix = np.diag(((frames - 1) / 2 - n) ** 2 * np.cos(2 * np.pi * band))
    sequences = np.linalg.eigh(matrix + np.diag(n[1:] * (frames - n[1:]) / 2, -1))[1].T[::-1]
    return sequences * np.sign(sequences[:, :1]) * np.where(n % 2, -1j, 1)[:, None]
