"""A dataset is a site and a sequence of blocks of rows, in memory or on disk."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from jchgen.base.errors import UserError
from jchgen.radio.panels import Site

Columns = dict[str, np.ndarray]
"""Arrays with one row per sample: `channels`, `positions` and, optionally, `los`."""

BLOCK_BYTES = 2**18
MAX_COORDINATE_M = 1e9


@dataclass(frozen=True)
class Dataset:
    name: str
    site: Site
    blocks: Sequence[Columns]

    @classmethod
    def in_memory(cls, name: str, site: Site, columns: Columns) -> "Dataset":
        return cls(name, site, cut(columns, rows_per_block(columns)))


@dataclass(frozen=True)
class Recipe:
    """A dataset yet to be made. A shard depends only on its number, so a writer can resume."""

    site: Site
    provenance: dict[str, Any]
    shard_count: int
    make_shard: Callable[[int], Columns]


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def row_bytes(columns: Columns) -> int:
    return sum(column.itemsize * int(np.prod(column.shape[1:])) for column in columns.values())


def rows_per_block(columns: Columns) -> int:
    return max(1, BLOCK_BYTES // row_bytes(columns))


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def cut(columns: Columns, rows: int) -> list[Columns]:
    return [take(columns, np.s_[at : at + rows]) for at in range(0, row_count(columns), rows)]


def concatenate(blocks: Iterable[Columns]) -> Columns:
    blocks = list(blocks)
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def require_finite(what: str, values: Shaped[np.ndarray, "n ..."], first_row: int = 0) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row = first_row + np.argwhere(~finite)[0, 0]
        raise UserError(f"{what} has a NaN or infinite value in row {row} (counting from 0).")


def as_positions(what: str, values: Any) -> Float[np.ndarray, "n coordinates"]:
    """Checked positions in float64, which keeps map coordinates exact."""
    values = np.asarray(values)
    if values.dtype.kind not in "fiu":
        raise UserError(f"{what} must be real numbers in metres, not {values.dtype}.")
    if values.ndim != 2 or values.shape[1] not in (2, 3) or not len(values):
        raise UserError(f"{what} has shape {values.shape}; expected [N, 2] or [N, 3], N ≥ 1.")
    require_finite(what, values)
    values = values.astype(np.float64, copy=False)
    if abs(values).max() > MAX_COORDINATE_M:
        raise UserError(f"{what} has a coordinate past the limit of {MAX_COORDINATE_M:g} m.")
    return values
