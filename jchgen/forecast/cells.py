"""Frames as cells of beams × delay taps, in which a channel has few paths each."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex

from jchgen.nets.doppler_layers import Layout
from jchgen.nets.wiener_layer import exact_product
from jchgen.radio.panels import Panel

Frames = Complex[Array, "*frames antennas subcarriers"]
Cells = Complex[Array, "*frames beams taps"]

# Up to this length a Fourier transform is a product, which a CUDA graph can hold.
LONGEST_PRODUCT = 64
# Two teach a network that its forecast will be averaged with others.
TRAINING_GRIDS = 2


class Grid(NamedTuple):
    """The transform is unitary. With its origin in the middle, a path leaks by real factors."""

    panel: Panel
    shifts: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Of the cells along rows, columns and taps, in cells."""

    @classmethod
    def lattice(cls, panel: Panel, count: int) -> list["Grid"]:
        """Grids that are shifted evenly along every axis. The first is not shifted."""
        strides = 1, 1, max(round(0.382 * count), 1)
        shifts = (tuple(n * stride / count % 1 for stride in strides) for n in range(count))
        return [cls(panel, shift) for shift in shifts]  # type: ignore[arg-type]

    def layout(self, frames: Frames) -> Layout:
        """The panel's longer side counts as its columns."""
        sides = sorted((self.panel.rows, self.panel.columns))
        return Layout(self.panel.polarisations, sides[0], sides[1], frames.shape[-1])

    def to_cells(self, frames: Frames) -> Cells:
        panel = self.panel
        shape = panel.polarisations, panel.columns, panel.rows, frames.shape[-1]
        values = frames.reshape(*frames.shape[:-2], *shape)
        values = values if self._upright else values.swapaxes(-3, -2)
        return self._transform(values, False).reshape(frames.shape)

    def to_frames(self, cells: Cells) -> Frames:
        values = self._transform(cells.reshape(*cells.shape[:-2], *self.layout(cells)), True)
        values = values if self._upright else values.swapaxes(-3, -2)
        return values.reshape(cells.shape)

    @property
    def _upright(self) -> bool:
        return self.panel.rows > self.panel.columns

    def _transform(self, values: Array, back: bool) -> Array:
        for axis, shift in zip((-3, -2, -1), self.shifts, strict=True):
            if values.shape[axis] > 1:
                values = _fourier(values.swapaxes(axis, -1), shift, back).swapaxes(axis, -1)
        return values


def _fourier(values: Complex[Array, "*rest n"], shift: float, back: bool) -> Array:
    size = values.shape[-1]
    index = np.arange(size)
    turns = np.array([shift * index, -(index + shift) * (size - 1) / 2]) / size
    before, after = np.exp(-2j * np.pi * turns).astype(np.complex64)
    rows = values.reshape(math.prod(values.shape[:-1]), size)
    if size <= LONGEST_PRODUCT:
        matrix = (np.fft.fft(np.diag(before), norm="ortho") * after).astype(np.complex64)
        rows = exact_product(rows, matrix.conj().T if back else matrix)
    elif back:
        rows = jnp.fft.ifft(rows * after.conj()[None], norm="ortho") * before.conj()[None]
    else:
        rows = jnp.fft.fft(rows * before[None], norm="ortho") * after[None]
    return rows.reshape(values.shape)
