"""From one repaired history to the posterior of its future, by way of the network."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Key, PRNGKeyArray

from jchgen.forecast.any_link.spectrum import PerFrame, Spectrum, along_time, gram_of
from jchgen.forecast.cells import Grid
from jchgen.nets.any_link_net import Overview
from jchgen.nets.doppler_layers import Layout
from jchgen.nets.wiener_layer import Future, Posterior
from jchgen.radio.panels import Panel

Frames = Complex[Array, "frames antennas subcarriers"]
Network = Callable[[Array, Overview, Layout], Posterior]


class History(NamedTuple):
    """Of about unit power. Times are in frames."""

    csi: Frames
    times: PerFrame
    weights: PerFrame
    """1 for a whole frame, 0 for a missing one, and between for one that is partly filled in."""
    spectrum: Spectrum

    @classmethod
    def of(cls, csi: Frames, times: PerFrame, seen: PerFrame) -> "History":
        """Of CSI that needs no repair."""
        guess, iterations = Spectrum.first_guess(gram := gram_of(csi), times, seen)
        return cls(csi, times, seen, guess.refit(gram, seen, iterations))


class Forecast(NamedTuple):
    mean: Frames
    posterior: Posterior
    """Of the unshifted grid."""
    grid: Grid
    modes: Complex[Array, "polarisations polarisations"]

    @classmethod
    def of(
        cls,
        network: Network,
        history: History,
        ahead: Float[Array, " horizon"],
        panel: Panel,
        grids: int,
    ) -> "Forecast":
        """The mean is over shifted grids, each of which cuts the paths apart differently."""
        csi, times, weights, spectrum = history
        last = jnp.where(weights > 0, times, times[0]).max()
        overview, rows = spectrum.overview(csi[0].size, times - last, weights, ahead - last)
        projected = along_time(rows, csi)
        modes = _polarisation_modes(projected, panel.polarisations)
        projected, lattice = _mixed(modes, projected), Grid.lattice(panel, grids)
        cells = jnp.stack([grid.to_cells(projected) for grid in lattice], axis=1)
        posterior = network(jnp.stack([cells.real, cells.imag]), overview, lattice[0].layout(csi))
        means = jnp.moveaxis(posterior.mean, -1, 1)
        mean = jnp.stack(list(map(Grid.to_frames, lattice, means))).mean(axis=0)
        return cls(_mixed(modes.conj().T, mean), posterior.first(1), lattice[0], modes)

    def deviations(self, keys: Key[Array, " draws"]) -> Future:
        """Before the learned spread. Each sums so many terms that their noise may be uniform."""
        _, *cells, planes, terms = self.posterior.noise_shape
        words = jax.vmap(lambda key: jax.random.bits(key, (*cells, planes, -(-terms // 4))))(keys)
        levels = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*words.shape[:-1], -1)
        white = (levels[..., :terms].astype(jnp.float32) - 127.5) * np.float32(12**0.5 / 256)
        return self.posterior.deviation(white)

    def departures(
        self, keys: Key[Array, " draws"]
    ) -> Complex[Array, "draws frames antennas tones"]:
        """Draws, less the mean."""
        cells = jnp.moveaxis(self.posterior.spread * self.deviations(keys), -1, 1)
        values = len(self.posterior.wiener.band.atoms) * self.mean[0].size
        cells *= jax.vmap(partial(_student_scale, 2 * values))(keys)[:, None, None, None]
        return _mixed(self.modes.conj().T, self.grid.to_frames(cells))

    def loss(self, key: PRNGKeyArray, error: Frames) -> tuple[Array, Array]:
        """From the mean's `error`. Also its mean square."""
        cells = jnp.moveaxis(self.grid.to_cells(_mixed(self.modes, error)), 0, -1)[None]
        return self.posterior.loss(cells, self.deviations(key[None]))


def _student_scale(degrees: int, key: PRNGKeyArray) -> Float[Array, ""]:
    """A spread that few values gave is itself uncertain. χ² is in Wilson and Hilferty's form."""
    variance, normal = 2 / (9 * degrees), jax.random.normal(jax.random.fold_in(key, 1))
    return (1 - variance + variance**0.5 * normal) ** -1.5


def _polarisation_modes(frames: Frames, count: int) -> Complex[Array, "count count"]:
    """The unitary mix that makes two polarisations uncorrelated, with the stronger first."""
    if count != 2:
        return jnp.eye(count, dtype=jnp.complex64)
    first, second = jnp.split(frames, 2, axis=1)
    cross, gap = jnp.vdot(second, first), (abs(first) ** 2 - abs(second) ** 2).sum()
    angle = jnp.arctan2(2 * abs(cross), gap) / 2
    cos, sin = jnp.cos(angle), jnp.sin(angle) * jnp.exp(1j * jnp.angle(cross))
    return jnp.array([[cos, sin], [-sin.conj(), cos]])


def _mixed(modes: Array, frames: Frames) -> Frames:
    if len(modes) != 2:
        return frames
    first, second = jnp.split(frames, 2, axis=-2)
    return jnp.concatenate([a * first + b * second for a, b in modes], axis=-2)
