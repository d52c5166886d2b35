"""Forecasts in real time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Complex
from numpy.typing import ArrayLike

from jchgen.base.errors import UserError
from jchgen.data.dataset import as_sequences
from jchgen.data.windows import FEWEST_MEASURED_FRAMES


class Stream:
    """Takes one user's frames as they are measured."""

    def __init__(
        self,
        frames: int,
        grid: tuple[int, ...],
        predict: Callable[..., np.ndarray],
        takes_gaps: bool,
    ) -> None:
        self._predict, self._takes_gaps, self._pushed = predict, takes_gaps, 0
        self._times: np.ndarray | None = None
        self._window = self._compiled(frames, grid)

    def push(
        self, frame: ArrayLike, time_s: float | None = None
    ) -> Complex[np.ndarray, "*draws horizon antennas subcarriers"] | None:
        """The frames after `frame`, or None while the history is too short to tell them.

        A lost frame is pushed as zeros, unless every frame comes with its time. A frame that is
        refused is not kept, so push zeros in its place.
        """
        frame, (_, frames, *grid) = np.asarray(frame), self._window.shape
        if frame.ndim != 2 or (self._pushed and list(frame.shape) != grid):
            raise UserError(f"The frame has shape {frame.shape}, and the stream's is {(*grid,)}.")
        frames_in = as_sequences("The frame", frame[None])
        times = self._times_with(time_s)
        if list(frame.shape) != grid:
            self._window = self._compiled(frames, frame.shape)
        self._window, self._times = np.concatenate([self._window[:, 1:], frames_in], axis=1), times
        self._pushed += 1
        measured = self._window.any(axis=(0, 2, 3)).sum()
        needed = FEWEST_MEASURED_FRAMES if self._takes_gaps else frames
        if (number := self._pushed - frames) < 0 or measured < needed:
            return None
        return self._predict(self._window, first=number % 2**32, times_s=times)[0]

    def _times_with(self, time_s: float | None) -> np.ndarray | None:
        if self._pushed and (time_s is None) != (self._times is None):
            raise UserError("Give a time with every frame of a stream, or with none.")
        if time_s is None:
            return None
        before = (
            np.full(self._window.shape[1], time_s, float) if self._times is None else self._times
        )
        if not before[-1] <= time_s < np.inf:
            raise UserError(f"The frame's time is {time_s} s, and the one before had {before[-1]}.")
        return np.append(before[1:], time_s)

    def _compiled(self, frames: int, grid: tuple[int, ...]) -> np.ndarray:
        """An empty window. Its program compiles now, and not when a deadline is near."""
        window = np.ones((1, frames, *grid), np.complex64)
        self._predict(window)
        return 0 * window
