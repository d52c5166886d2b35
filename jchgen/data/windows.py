"""Recordings cut into windows, and split in time so that no frame is on two sides."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float
from numpy.lib.stride_tricks import sliding_window_view

from jchgen.base.errors import UserError
from jchgen.data.dataset import BLOCK_BYTES, Columns, Dataset, Timing
from jchgen.data.pipeline import Index
from jchgen.data.sketches import Sketches, are_copies, sketch
from jchgen.data.split import Rows, Split, held_out_counts, limited

# A frame is in this many windows.
OVERLAP = 4
# Fewer cannot tell a frame from all others, so a sketch then takes in the next frames too.
FEWEST_SKETCHED_VALUES = 4
FEWEST_MEASURED_FRAMES = 4


def frame_sketches(
    csi: Complex[np.ndarray, "n frames antennas subcarriers"],
) -> Float[np.ndarray, "n starts 8"]:
    span = min(math.ceil(FEWEST_SKETCHED_VALUES / math.prod(csi.shape[2:])), csi.shape[1])
    runs = sliding_window_view(csi, span, axis=1)
    return sketch(runs.reshape(-1, *runs.shape[2:])).reshape(*runs.shape[:2], 8)


class Windows:
    """Window w of recording r is row r × `per_recording` + w of `index`."""

    def __init__(
        self,
        dataset: Dataset[Timing],
        frames: int,
        history: int | None = None,
        start: int | None = None,
    ) -> None:
        """Without the `history`, as for a model that takes no zeros, no frame may be missing.

        With a `start`, each recording has only the window that begins at that frame.
        """
        measured: list[Any] = []
        self.index = self._recordings = Index(
            dataset.of_kind(Timing), lambda block, _: measured.append(block["csi"].any(axis=(2, 3)))
        )
        rows, checksums = self.index.fingerprint.split("-")
        self.fingerprint = f"{rows}-{checksums[:8]}"
        """Of the recordings' CSI, whatever their times and the windows."""
        recorded = self.index.row_shape[0]
        if recorded < frames:
            raise UserError(
                f"{dataset.name} has sequences of {recorded} frames, and history and horizon need "
                f"{frames} together. Give longer ones, or less --history or --horizon."
            )
        self._frames, self._stride = frames, math.ceil(frames / OVERLAP)
        self._starts = np.arange(0, recorded - frames + 1, self._stride)
        if start is not None:
            self._starts = np.array([start])
        self.per_recording = len(self._starts)
        if recorded > frames:
            blocks = _WindowBlocks(self.index, frames, self._starts)
            self.index = Index(replace(dataset, blocks=blocks))
        filled = sliding_window_view(np.concatenate(measured), frames, axis=1)[:, self._starts]
        if history is None:
            usable = filled.all(axis=2)
        else:
            usable = filled[..., :history].sum(axis=2) >= FEWEST_MEASURED_FRAMES
            usable &= filled[..., history:].any(axis=2)
        self.usable: Bool[np.ndarray, " windows"] = np.ravel(usable)

    def split(self, holdout: float, train_size: int | None, seed: int) -> Split:
        """Lay the recordings end to end in random order, and hold out the end."""
        rng = np.random.default_rng(seed)
        line = rng.permutation(np.arange(len(self.usable)).reshape(-1, self.per_recording))
        line = line.ravel()[self.usable[line.ravel()]]
        held_out, validation = held_out_counts(len(line), holdout)
        parts = np.split(line, [len(line) - held_out, len(line) - held_out + validation])
        apart = []
        for number, part in enumerate(parts):
            later = np.concatenate([*parts[number + 1 :], line[:0]])
            if len(later):
                same_recording = part // self.per_recording == later[0] // self.per_recording
                part = part[~(same_recording & ((later[0] - part) * self._stride < self._frames))]
            apart.append(rng.permutation(part))
        return Split(limited(apart[0], train_size, holdout), *apart[1:])

    def sketches(self, rows: Rows) -> Sketches:
        """Of each frame that is in one of these windows."""
        wanted = np.zeros(self._sketches.shape[:2], bool)
        wanted[self._places(rows)] = True
        return self._sketches[wanted & self._sketches.any(axis=2)]

    def known_pairs(self, known: Sketches) -> Bool[np.ndarray, "windows pairs"]:
        """Whether two measured frames in a row are both `known`. One alone may match by chance."""
        found = are_copies(self._sketches.reshape(-1, 8), known).reshape(self._sketches.shape[:2])
        places = self._places(np.arange(len(self.usable)))
        lost = ~self._sketches[places].any(axis=2)
        found = np.take_along_axis(found[places] & ~lost, lost.argsort(kind="stable"), axis=1)
        return found[:, 1:] & found[:, :-1]

    @cached_property
    def _sketches(self) -> Float[np.ndarray, "recordings starts 8"]:
        return np.concatenate([frame_sketches(x["csi"]) for x in self._recordings.dataset.blocks])

    def _places(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Where in `_sketches` each window's are."""
        recording, window = np.divmod(rows[:, None], self.per_recording)
        count = self._frames - (self._recordings.row_shape[0] - self._sketches.shape[1])
        return recording, self._starts[window] + np.arange(count)


class _WindowBlocks(Sequence[Columns]):
    """Cut as they are read, so that the overlap costs no memory."""

    def __init__(self, recordings: Index, frames: int, starts: Rows) -> None:
        self._blocks = recordings.dataset.blocks
        self._frames, self._starts = frames, starts
        size = max(BLOCK_BYTES * recordings.row_shape[0] // (recordings.row_bytes * frames), 1)
        self._parts = [
            (block, range(windows)[at : at + size])
            for block, windows in enumerate(np.diff(recordings.starts) * len(starts))
            for at in range(0, windows, size)
        ]

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: int) -> Columns:  # type: ignore[override]
        block, windows = self._parts[index]
        recording, window = np.divmod(np.array(windows)[:, None], len(self._starts))
        frames = self._starts[window] + np.arange(self._frames)
        return {name: column[recording, frames] for name, column in self._blocks[block].items()}
