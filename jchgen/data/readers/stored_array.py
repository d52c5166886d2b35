"""What a reader gives: a named array, whose values are read only when they are sliced."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.base.errors import UserError, parsing

MAX_WHOLE_BYTES = 2**33

Slices = tuple[slice, ...]


@dataclass(frozen=True)
class StoredArray:
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Slices], np.ndarray]
    from_matlab: bool = False
    """MATLAB drops trailing axes of length 1."""
    fault: str | None = None
    """Why it cannot be read. That is no error while it is not needed."""
    chunks: tuple[int, ...] | None = None
    """The shape of the pieces that are unpacked as a whole."""

    @classmethod
    def of(cls, file: Path, name: str, values: np.ndarray, **more: Any) -> "StoredArray":
        return cls(file, name, values.shape, values.dtype, values.__getitem__, **more)

    def __str__(self) -> str:
        return f"{self.file}: {self.name}"

    def usable(self) -> "StoredArray":
        if self.dtype.hasobject:
            raise UserError(f"{self} is pickled, and is never loaded. Save an array of numbers.")
        if self.fault:
            raise UserError(f"{self} {self.fault}")
        return self

    def read(self, slices: Slices) -> np.ndarray:
        with parsing(self.file, f"a file with the array {self.name}"):
            return np.asarray(self.usable().fetch(slices))

    def whole(self) -> np.ndarray:
        require_small(str(self), self.shape, self.dtype.itemsize)
        return self.read((slice(None),) * len(self.shape))


def require_small(what: str, shape: tuple[int, ...], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MAX_WHOLE_BYTES:
        raise UserError(
            f"{what} has shape {shape}, which is past the limit of {MAX_WHOLE_BYTES >> 30} GiB for "
            "an array that is read whole. Save it as .npy, HDF5 or MATLAB v7.3."
        )
