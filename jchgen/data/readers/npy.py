"""NumPy's .npy and .npz files."""

import math
import zipfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from jchgen.data.readers.stored_array import Slices, StoredArray, require_small


def read_npy(path: Path) -> Iterator[StoredArray]:
    # Mapped anew for each read: pages count as the process's memory while they stay mapped.
    mapped = partial(np.lib.format.open_memmap, path, mode="r")
    array = mapped()
    yield StoredArray(path, "array", array.shape, array.dtype, lambda at: np.array(mapped()[at]))


def read_npz(path: Path) -> Iterator[StoredArray]:
    archive = zipfile.ZipFile(path)
    for info in archive.infolist():
        if info.filename.endswith(".npy"):
            yield _npz_member(path, archive, info)


def _npz_member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> StoredArray:
    name, member = info.filename.removesuffix(".npy"), archive.open(info)
    first_version = np.lib.format.read_magic(member) == (1, 0)
    read_header = getattr(np.lib.format, f"read_array_header_{1 if first_version else 2}_0")
    shape, fortran_order, dtype = read_header(member)
    start = member.tell()
    if not dtype.hasobject and start + math.prod(shape) * dtype.itemsize > info.file_size:
        raise ValueError(f"{name} claims the shape {shape}, which is more than it holds")

    @cache
    def unpacked() -> np.ndarray:
        require_small(f"{path}: {name}", shape, dtype.itemsize)
        with archive.open(info) as again:
            return np.lib.format.read_array(again, allow_pickle=False)

    def fetch(slices: Slices) -> np.ndarray:
        # A zip member is a stream, so only a part of its slowest axis can be read on its own.
        rows = range(shape[0])[slices[0]] if shape else range(0)
        if fortran_order or not shape or len(rows) == shape[0]:
            return unpacked()[slices]
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        require_small(f"{path}: {name}", (len(rows),), row_bytes)
        member.seek(start + rows.start * row_bytes)
        values = np.frombuffer(member.read(len(rows) * row_bytes), dtype)
        return values.reshape(len(rows), *shape[1:])[:, *slices[1:]]

    return StoredArray(path, name, shape, dtype, fetch)
