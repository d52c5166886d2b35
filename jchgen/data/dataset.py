"""A dataset is a sequence of blocks of rows, in memory or on disk, and what they all share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float, Shaped

from jchgen.base.errors import UserError
from jchgen.base.settings import Count, Finite, Positive
from jchgen.radio.antenna_order import to_order
from jchgen.radio.panels import OUR_ORDER, Panel, Site

Columns = dict[str, np.ndarray]
"""By sample: `channels`, `positions`, perhaps `los` and `far`; or `csi`, perhaps `times_s`."""

AXES = {
    "channels": ("ue_antenna", "bs_antenna"),
    "positions": ("coordinate",),
    "los": (),
    "far": (),
    "extrapolated": (),
    "csi": ("frame", "antenna", "subcarrier"),
    "times_s": ("frame",),
}
BLOCK_BYTES = 2**18
SHARD_BYTES = 2**26
POSITION_BYTES = 25  # three coordinates, and `los` or `far`
MAX_COORDINATE_M = 1e9
# The site paper's, for data without z.
ASSUMED_HEIGHT_M = 1.5


@dataclass(frozen=True)
class Timing:
    """What all CSI sequences of a dataset share."""

    frame_period_s: Positive | None = None
    panel: Panel | None = None
    """Of all the antennas, which are then in our order."""
    subcarriers_hz: tuple[Finite, ...] | None = None
    """Offsets from the carrier: ascending, and not always even."""
    recorded: bool | None = None
    """Whether each frame has a phase and timing of its own, as a receiver's raw CSI has."""
    past: Count | None = None
    """In sequences for testing, the frames that are the history."""


KINDS: dict[str, type] = {"site": Site, "forecast": Timing}
"""The kind of data that each task takes."""


@dataclass(frozen=True, repr=False)
class Dataset[Info: Site | Timing]:
    name: str
    info: Info
    blocks: Sequence[Columns]
    draws: int | None = None
    """If the source has an axis of draws, its length. In `blocks`, each draw is a row."""
    unread: tuple[str, ...] = ()
    """The source's other arrays."""

    @classmethod
    def in_memory(cls, name: str, info: Any, columns: Columns) -> "Dataset[Info]":
        return cls(name, info, cut(columns, rows_per_block(columns)))

    def arrays(self, antenna_order: str | None = None) -> dict[str, Any]:
        """All rows, under the keys of an `.npz`. None: antennas in the order that they came in.

        Where another order than ours is in play, the key `antenna_order` says which this is.
        """
        columns = with_draws_axis(concatenate(self.blocks), self.draws)
        if not isinstance(self.info, Site):
            return columns
        order = antenna_order or self.info.antenna_order
        columns["channels"] = to_order(self.info, columns["channels"], order)
        said = {} if order == self.info.antenna_order == OUR_ORDER else {"antenna_order": order}
        return columns | said

    def __len__(self) -> int:
        return int(self._starts[-1]) // (self.draws or 1)

    def __bool__(self) -> bool:
        """True, as asking for the length may read every block."""
        return True

    def __getitem__(self, rows: Any) -> "Dataset[Info]":
        """In memory: the rows of a slice, a mask, a number or a list of numbers."""
        each, chosen = self.draws or 1, np.ravel(np.arange(len(self))[rows])
        chosen = (each * chosen[:, None] + np.arange(each)).ravel()
        order = chosen.argsort(kind="stable")
        read = [take(self.blocks[at], part) for at, part in by_block(self._starts, chosen)]
        columns = take(concatenate(read or [take(self.blocks[0], order)]), order.argsort())
        blocks = cut(columns, rows_per_block(columns)) or [columns]
        return Dataset(f"a part of {self.name}", self.info, blocks, self.draws)

    def __getattr__(self, name: str) -> np.ndarray:
        """A key of `arrays`, which is read once and cannot be changed."""
        if name not in AXES or name not in self.blocks[0]:
            raise AttributeError(f"This dataset has no {name}.")
        values = self.column(name)
        if name == "channels" and isinstance(self.info, Site):
            values = to_order(self.info, values, self.info.antenna_order)
        if self.draws:
            values = values.reshape(-1, self.draws, *values.shape[1:])
            values = values if name == signal_key(self.info) else values[:, 0]
        values.flags.writeable = False
        vars(self)[name] = values
        return values

    def __repr__(self) -> str:
        shapes = {name: x.shape[1:] for name, x in next(iter(self.blocks), {}).items()}
        return f"<Dataset {self.name}, with rows of {shapes}>"

    def column(self, name: str) -> np.ndarray:
        """As the blocks have it."""
        return np.concatenate([block[name].copy() for block in self.blocks])

    @cached_property
    def _starts(self) -> np.ndarray:
        """The first row of each block, and then the number of rows."""
        counts = getattr(self.blocks, "row_counts", None)
        return np.cumsum([0, *(map(row_count, self.blocks) if counts is None else counts)])

    def of_kind(self, kind: type[Any]) -> "Dataset[Any]":
        if not isinstance(self.info, kind):
            names = {Site: "a site's channels", Timing: "CSI sequences"}
            raise UserError(f"{self.name} holds {names[type(self.info)]}, not {names[kind]}.")
        return self


class LazyBlocks(Sequence[Columns]):
    """Blocks that are read each time that they are asked for."""

    def __init__(self, reads: Sequence[Callable[[], Columns]]) -> None:
        self._reads = reads

    def __len__(self) -> int:
        return len(self._reads)

    def __getitem__(self, index: int) -> Columns:  # type: ignore[override]
        return self._reads[index]()


@dataclass(frozen=True)
class Recipe:
    """A dataset yet to be made. A shard depends only on its number, so a writer can resume."""

    info: Site | Timing
    provenance: dict[str, Any]
    shard_count: int
    make_shard: Callable[[int], Columns]


def signal_key(info: Site | Timing) -> str:
    """The name of the complex column."""
    return "channels" if isinstance(info, Site) else "csi"


def axes_of(name: str, info: Site | Timing) -> tuple[str, ...]:
    """Of one row of the column `name`."""
    wideband = name == "channels" and isinstance(info, Site) and info.subcarriers_hz
    return AXES[name] + ("subcarrier",) * bool(wideband)


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def row_bytes(columns: Columns) -> int:
    return sum(column.itemsize * int(np.prod(column.shape[1:])) for column in columns.values())


def rows_per_block(columns: Columns) -> int:
    return max(1, BLOCK_BYTES // row_bytes(columns))


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def by_block(starts: np.ndarray, rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each block that holds some of `rows`, with their places in it, in stored order."""
    rows = np.sort(rows)
    parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return [(at, part - starts[at]) for at, part in enumerate(parts) if len(part)]


def cut(columns: Columns, rows: int) -> list[Columns]:
    return [take(columns, np.s_[at : at + rows]) for at in range(0, row_count(columns), rows)]


def concatenate(blocks: Iterable[Columns]) -> Columns:
    blocks = list(blocks)
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def one_row_per_draw(columns: Columns, info: Site | Timing) -> Columns:
    """Turn a first column [N, K, ...] into N·K rows, and repeat the others to match."""
    (key, signal), *others = columns.items()
    if signal.ndim == 1 + len(axes_of(key, info)):
        return columns
    repeated = {name: column.repeat(signal.shape[1], axis=0) for name, column in others}
    return {key: signal.reshape(-1, *signal.shape[2:]), **repeated}


def with_draws_axis(columns: Columns, draws: int | None) -> Columns:
    """The inverse of `one_row_per_draw`."""
    if draws is None:
        return columns
    (key, signal), *others = columns.items()
    once = {name: column[::draws] for name, column in others}
    return {key: signal.reshape(-1, draws, *signal.shape[1:]), **once}


def has_signal(columns: Columns) -> Bool[np.ndarray, " n"]:
    """False for a user without a path, or a sequence in which nothing was measured."""
    signal = columns["csi" if "csi" in columns else "channels"]
    parts = np.ascontiguousarray(signal).view(np.float32)
    return np.asarray((parts != 0).any(axis=tuple(range(1, signal.ndim))))


def gain_db(signal: Complex[np.ndarray, "..."], kept_axes: int = 1) -> Float[np.ndarray, "..."]:
    """The mean power of the coefficients along all but the first axes."""
    parts = np.ascontiguousarray(signal).view(signal.real.dtype)
    parts = parts.reshape(*signal.shape[:kept_axes], -1)
    power = np.einsum("...i,...i->...", parts, parts, dtype=np.float64)  # float32 would underflow
    return 10 * np.log10(2 * power / parts.shape[-1])


def require_finite(what: str, values: Shaped[np.ndarray, "n ..."], first_row: int = 0) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row = first_row + np.argwhere(~finite)[0, 0]
        raise UserError(f"{what} has a NaN or infinite value in row {row} (counting from 0).")


def as_positions(what: str, values: Any, first_row: int = 0) -> Float[np.ndarray, "n coordinates"]:
    """Checked positions in float64, which keeps map coordinates exact."""
    values = np.asarray(values)
    if values.dtype.kind not in "fiu":
        raise UserError(f"{what} must be real numbers in metres, not {values.dtype}.")
    if values.ndim != 2 or values.shape[1] not in (2, 3) or not len(values):
        raise UserError(f"{what} has shape {values.shape}; expected [N, 2] or [N, 3], N ≥ 1.")
    require_finite(what, values, first_row)
    values = values.astype(np.float64, order="C", copy=False)
    if abs(values).max() > MAX_COORDINATE_M:
        raise UserError(f"{what} has a coordinate past the limit of {MAX_COORDINATE_M:g} m.")
    return values


def with_height(positions: Float[np.ndarray, "n coordinates"]) -> Float[np.ndarray, "n 3"]:
    missing = 3 - positions.shape[1]
    return np.pad(positions, ((0, 0), (0, missing)), constant_values=ASSUMED_HEIGHT_M)


def as_complex(what: str, values: np.ndarray, first_row: int = 0) -> Complex[np.ndarray, "n ..."]:
    if values.dtype.kind != "c":
        raise UserError(f"{what} must be complex, not {values.dtype}.")
    with np.errstate(over="ignore"):
        values = values.astype(np.complex64, order="C", copy=False)
    require_finite(what, values.view(np.float32), first_row)
    return values


def as_sequences(what: str, values: Any) -> Complex[np.ndarray, "n frames antennas subcarriers"]:
    """Checked sequences. A lone one may lack the first axis."""
    values = np.asarray(values)
    if values.ndim not in (3, 4) or not values.size:
        raise UserError(
            f"{what} has shape {values.shape}; expected [N, frames, antennas, subcarriers]."
        )
    return as_csi(what, values.reshape(-1, *values.shape[-3:]))


def as_csi(
    what: str, values: np.ndarray, first_row: int = 0
) -> Complex[np.ndarray, "n frames antennas subcarriers"]:
    if values.dtype.kind == "c" and not (finite := np.isfinite(values)).all():
        row, *_, frame, antenna, subcarrier = np.argwhere(~finite)[0]
        raise UserError(
            f"{what} has a NaN or infinite value in row {first_row + row}, at frame {frame}, "
            f"antenna {antenna} and subcarrier {subcarrier} (counting from 0). Give what was not "
            "measured as zeros."
        )
    return as_complex(what, values, first_row)


def as_times(what: str, values: Any, rows: int, frames: int) -> Float[np.ndarray, "rows frames"]:
    """Checked seconds in float64. One row of them may serve all sequences."""
    given = np.asarray(values)
    if given.dtype.kind not in "fiu":
        raise UserError(f"{what} must be real numbers in seconds, not {given.dtype}.")
    if given.shape not in ((rows, frames), (frames,), (1, frames), (frames, 1)):
        raise UserError(
            f"{what} has shape {given.shape}; expected a time for each frame: ({rows}, {frames}). "
            "Check that the CSI's axes are [N, frames, antennas, subcarriers]."
        )
    times = given.reshape(-1, frames).astype(np.float64)
    require_finite(what, times)
    steps = np.diff(times)
    if (steps < 0).any():
        row, frame = np.argwhere(steps < 0)[0]
        raise UserError(
            f"{what} goes back in row {row}, at frame {frame + 1} (counting from 0). Sort the "
            "frames by time, and give a frame of zeros the time at which it was due."
        )
    if frames > 1:
        rounding = np.spacing(abs(given).max()) if given.dtype.kind == "f" else 0
        if (typical := np.median(steps)) <= 20 * rounding:
            raise UserError(
                f"{what} is too coarse: it reaches {abs(times).max():g} s in {given.dtype}, with "
                f"{typical:g} s between frames. Give float64 seconds, or leave the times out."
            )
    return np.ascontiguousarray(np.broadcast_to(times, (rows, frames)))
