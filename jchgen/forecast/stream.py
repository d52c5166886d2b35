"""Forecasts in real time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Complex
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.data.dataset import as_sequences


class Stream:
    """Takes one user's frames as they are measured."""

    def __init__(
        self, frames: int, grid: tuple[int, int], predict: Callable[..., np.ndarray]
    ) -> None:
        self._grid, self._predict, self._pushed = grid, predict, 0
        self._window = np.ones((1, frames, *grid), np.complex64)
        predict(self._window)  # compiles now, and not when a deadline is near

    def push(
        self, frame: ArrayLike
    ) -> Complex[np.ndarray, "*draws horizon antennas subcarriers"] | None:
        """The frames after `frame`, or None until the history is full. A bad frame is not kept."""
        frame = np.asarray(frame)
        if frame.shape != self._grid:
            raise UserError(
                f"The frame has shape {frame.shape}, and the model serves {self._grid}."
            )
        frame = as_sequences("The frame", frame[None])
        if not frame.any():
            raise UserError("The frame is all zeros. Every frame must be measured.")
        self._window = np.concatenate([self._window[:, 1:], frame], axis=1)
        self._pushed += 1
        if (number := self._pushed - self._window.shape[1]) < 0:
            return None
        return self._predict(self._window, first=number % 2**32)[0]
