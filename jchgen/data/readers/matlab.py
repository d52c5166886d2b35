"""MATLAB's files. From v7.3 on, they are HDF5."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.data.readers.hdf5 import read_hdf5
from jchgen.data.readers.stored_array import StoredArray, require_small


def read_mat(path: Path) -> Iterator[StoredArray]:
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == 2:
        yield from read_hdf5(path)
        return
    for name, shape, _ in matlab.whosmat(path):
        require_small(f"{path}: {name}", shape, 4)

    def within(name: str, value: Any) -> Iterator[StoredArray]:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from within(f"{name}/{field}", value[field].item())
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield StoredArray.of(path, name, value, from_matlab=True)

    for name, value in matlab.loadmat(path, spmatrix=False).items():
        yield from within(name, value)
