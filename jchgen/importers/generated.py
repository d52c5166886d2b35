"""Another tool's output, and a dataset's further keys, each matched to the rows of test data."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Complex, Float

from jchgen.base.errors import UserError
from jchgen.data.arrays import Arrays, listing, open_arrays
from jchgen.data.dataset import AXES, Dataset, as_complex
from jchgen.data.npz import ORDER_KEY, info_arrays
from jchgen.data.readers.stored_array import StoredArray
from jchgen.importers.opening import loaded, stream_dataset
from jchgen.radio.antenna_order import from_order
from jchgen.radio.panels import OUR_ORDER, Site

# Tables round positions, often to a centimetre.
SAME_POSITION_M = 0.011


@dataclass(frozen=True)
class Generated:
    name: str
    arrays: Arrays

    @classmethod
    def of(cls, source: Any, name: str) -> Self:
        """From a path, a dataset or an array."""
        if isinstance(source, str | Path):
            name = str(source)
            if not Path(source).is_dir():
                return cls(name, open_arrays(Path(source)))
            source = loaded(stream_dataset(Path(source)))
        given = {"draws": source}
        if isinstance(source, Dataset):
            given = source.arrays(OUR_ORDER) | info_arrays(source.info)
        return cls(
            name, {k: StoredArray.of(Path(name), k, np.asarray(x)) for k, x in given.items()}
        )

    def channels(
        self, site: Site, positions: Float[np.ndarray, "n coordinates"], test: str
    ) -> Complex[np.ndarray, "n draws ue bs *subcarriers"]:
        """In our antenna order. Unless it states its own, it has that of the test data."""
        axes = "[N, draws, UE antennas, BS antennas" + ", subcarriers" * bool(site.subcarriers_hz)
        draws = self._draws("channels", len(positions), site.channel_shape, f"{axes}]", test)
        self._require_same(info_arrays(site), test)
        if "positions" in self.arrays:
            self._require_positions(positions, draws.shape[1], test)
        order = site.antenna_order
        if ORDER_KEY in self.arrays:
            order = _texts(self.arrays[ORDER_KEY].whole()).item()
        return from_order(site, draws, order)

    def forecasts(
        self, data: Dataset[Any]
    ) -> Complex[np.ndarray, "n draws horizon antennas subcarriers"]:
        grid, given = data.blocks[0]["csi"].shape[2:], self._signal("csi")
        shape = given.shape
        if given.from_matlab:
            shape += (1,) * next((n for n in (2, 1) if grid[-n:] == (1,) * n != shape[-n:]), 0)
        axes = "[N, draws, frames ahead, antennas, subcarriers]"
        horizon = shape[-3] if len(shape) > 3 else 1
        self._require_same(info_arrays(data.info), data.name)
        return self._draws("csi", len(data), (horizon, *grid), axes, data.name)

    def _signal(self, key: str) -> StoredArray:
        found = [x for x in self.arrays.values() if x.dtype.kind == "c"]
        if key in self.arrays or len(self.arrays) == 1:
            return self.arrays.get(key) or next(iter(self.arrays.values()))
        if len(found) != 1:
            raise UserError(
                f"{self.name} needs the array `{key}`, or only one that is complex. It has: "
                f"{listing(self.arrays)}."
            )
        return found[0]

    def _draws(self, key: str, rows: int, row: tuple[int, ...], axes: str, test: str) -> np.ndarray:
        given = self._signal(key).usable()
        draws = math.prod(given.shape) // (rows * math.prod(row))
        layouts = (rows, draws, *row), (rows * draws, *row)
        if not draws or _long_axes(given.shape) not in map(_long_axes, layouts):
            raise UserError(
                f"{self.name} has shape {given.shape}, and {test} needs {axes} = "
                f"({rows}, draws, {', '.join(map(str, row))}). The axis of draws may be missing."
            )
        return as_complex(self.name, given.whole().reshape(rows, draws, *row))

    def _require_same(self, expected: dict[str, np.ndarray], test: str) -> None:
        for key in (
            {"bs_panel", "ue_panel", "subcarriers_hz"} & expected.keys() & self.arrays.keys()
        ):
            ours, theirs = expected[key].ravel(), self.arrays[key].whole().ravel()
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-6):
                given, needed = (np.array2string(x, threshold=6) for x in (theirs, ours))
                raise UserError(f"{self.name} has {key} {given}, and {test} has {needed}.")

    def _require_positions(self, expected: np.ndarray, draws: int, test: str) -> None:
        given = np.atleast_2d(self.arrays["positions"].whole())
        if (
            given.dtype.kind not in "fiu"
            or given.shape[-1] not in (2, 3)
            or given.size not in (len(expected) * given.shape[-1] * each for each in (1, draws))
        ):
            raise UserError(
                f"{self.name} has positions of shape {given.shape}, and {test} {expected.shape}."
            )
        shared = min(given.shape[-1], expected.shape[1])
        given = given.reshape(len(expected), -1, given.shape[-1])[..., :shared]
        slack = SAME_POSITION_M + abs(expected).max() * np.finfo(np.float32).eps
        offsets = given - expected[:, None, :shared]
        apart = ~(abs(offsets).max(axis=2) <= slack)
        if apart.any():
            row, draw = np.argwhere(apart)[0]
            here, there = (np.round(x, 3).tolist() for x in (given[row, draw], expected[row]))
            raise UserError(
                f"{self.name} has other positions than {test} in {apart.any(axis=1).sum():,} of "
                f"{len(expected):,} rows. Row {row} (counting from 0) is at {here}, and the test "
                f"user at {there}. Generate at the test positions, in their order."
            )


def row_key(data: Dataset[Any], key: str) -> np.ndarray:
    """A value for each row: a column, a coordinate, or another array of the dataset's file."""
    columns = data.blocks[0]
    own = [name for name in columns if not AXES[name]]
    coordinates = list("xyz"[: columns["positions"].shape[1]]) if "positions" in columns else []
    if key in own:
        return data.column(key)
    if key in data.unread and Path(data.name).is_file():
        return one_per_row(key, open_arrays(Path(data.name))[key].whole(), data)
    if key in coordinates:
        return data.column("positions")[:, coordinates.index(key)]
    known = ", ".join([*own, *coordinates, *data.unread]) or "none"
    raise UserError(f"--group-by {key}: {data.name} has no such key. It has: {known}.")


def one_per_row(key: str, values: Any, data: Dataset[Any]) -> np.ndarray:
    values = np.asarray(values)
    if _long_axes(values.shape) != _long_axes((len(data),)) or values.dtype.kind == "c":
        raise UserError(
            f"--group-by {key} is {values.dtype.name}{list(values.shape)}, and needs one real "
            f"number or text for each of the {len(data):,} rows of {data.name}."
        )
    return (_texts(values) if values.dtype.kind in "SOU" else values).repeat(data.draws or 1)


def _texts(values: np.ndarray) -> np.ndarray:
    return (np.strings.decode(values) if values.dtype.kind == "S" else values.astype(str)).ravel()


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    """Tools add and drop axes of length 1."""
    return [length for length in shape if length != 1]
