"""The named arrays of a NumPy, MATLAB or HDF5 file. Values are read only when they are sliced."""

import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.base.errors import UserError, parsing, reading

MAX_WHOLE_BYTES = 2**33
# Deflate cannot pack tighter, so an HDF5 array that seems to was never written.
MAX_COMPRESSION = 1100
SMALL_BYTES = 2**26
COMPLEX_FIELDS = (("real", "imag"), ("re", "im"), ("r", "i"))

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
        _require_small(str(self), self.shape, self.dtype.itemsize)
        return self.read((slice(None),) * len(self.shape))


Arrays = dict[str, StoredArray]


def open_arrays(path: Path) -> Arrays:
    if path.suffix.lower() not in CONTAINERS:
        with reading(path, "a dataset"):
            raise UserError(
                f"{path}: give a dataset folder, or a file that ends in {', '.join(CONTAINERS)}."
            )
    kind, list_arrays = CONTAINERS[path.suffix.lower()]
    with reading(path, kind):
        return {array.name: array for array in list_arrays(path)}


def listing(arrays: Arrays, most: int = 12) -> str:
    shown = [f"{a.name} {a.dtype.name}{list(a.shape)}" for a in list(arrays.values())[:most]]
    return ", ".join(shown + ["..."] * (len(arrays) > most)) or "no array"


def _require_small(what: str, shape: tuple[int, ...], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MAX_WHOLE_BYTES:
        raise UserError(
            f"{what} has shape {shape}, which is past the limit of {MAX_WHOLE_BYTES >> 30} GiB for "
            "an array that is read whole. Save it as .npy, HDF5 or MATLAB v7.3."
        )


def _npy(path: Path) -> Iterator[StoredArray]:
    # Mapped anew for each read: pages count as the process's memory while they stay mapped.
    mapped = partial(np.lib.format.open_memmap, path, mode="r")
    array = mapped()
    yield StoredArray(path, "array", array.shape, array.dtype, lambda at: np.array(mapped()[at]))


def _npz(path: Path) -> Iterator[StoredArray]:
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
        _require_small(f"{path}: {name}", shape, dtype.itemsize)
        with archive.open(info) as again:
            return np.lib.format.read_array(again, allow_pickle=False)

    def fetch(slices: Slices) -> np.ndarray:
        # A zip member is a stream, so only a part of its slowest axis can be read on its own.
        rows = range(shape[0])[slices[0]] if shape else range(0)
        if fortran_order or not shape or len(rows) == shape[0]:
            return unpacked()[slices]
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        _require_small(f"{path}: {name}", (len(rows),), row_bytes)
        member.seek(start + rows.start * row_bytes)
        values = np.frombuffer(member.read(len(rows) * row_bytes), dtype)
        return values.reshape(len(rows), *shape[1:])[:, *slices[1:]]

    return StoredArray(path, name, shape, dtype, fetch)


def _mat(path: Path) -> Iterator[StoredArray]:
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == 2:
        yield from _hdf5(path)
        return
    for name, shape, _ in matlab.whosmat(path):
        _require_small(f"{path}: {name}", shape, 4)

    def within(name: str, value: Any) -> Iterator[StoredArray]:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from within(f"{name}/{field}", value[field].item())
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield StoredArray.of(path, name, value, from_matlab=True)

    for name, value in matlab.loadmat(path, spmatrix=False).items():
        yield from within(name, value)


def _hdf5(path: Path) -> Iterator[StoredArray]:
    import h5py

    with path.open("rb") as file:
        from_matlab = file.read(6) == b"MATLAB"
    nodes: dict[str, Any] = {}
    h5py.File(path, "r", locking=False).visititems(nodes.__setitem__)  # follows no link
    for name, node in nodes.items():
        # MATLAB keeps the content of cells and objects in groups such as #refs#.
        if isinstance(node, h5py.Dataset) and node.shape is not None and name[0] != "#":
            yield _hdf5_array(path, name, node, from_matlab)


def _hdf5_array(path: Path, name: str, node: Any, from_matlab: bool) -> StoredArray:
    names = {field.lower(): field for field in node.dtype.names or ()}
    parts = next(([names[x] for x in pair] for pair in COMPLEX_FIELDS if {*pair} == {*names}), None)
    dtype = np.result_type(node.dtype[0], np.complex64) if parts else node.dtype
    order = np.s_[::-1] if from_matlab else np.s_[:]

    fault = None
    if node.external or node.is_virtual:
        fault = "lies in other files. Save it within one file."
    elif node.nbytes > max(SMALL_BYTES, MAX_COMPRESSION * node.id.get_storage_size()):
        fault = (
            f"claims {node.nbytes:,} bytes, past the limit of {MAX_COMPRESSION:,} times what the "
            "file stores of it. Check that it is whole."
        )

    def fetch(slices: Slices) -> np.ndarray:
        values = np.asarray(node[slices[order]])
        if parts:
            fields, values = values, np.empty(values.shape, dtype)
            values.real, values.imag = fields[parts[0]], fields[parts[1]]
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array("".join(map(chr, values.ravel())))
        return values.T if from_matlab else values

    chunks = node.chunks[order] if node.chunks else None
    return StoredArray(path, name, node.shape[order], dtype, fetch, from_matlab, fault, chunks)


CONTAINERS: dict[str, tuple[str, Callable[[Path], Iterator[StoredArray]]]] = {
    ".npz": ("an .npz file", _npz),
    ".npy": ("an .npy file", _npy),
    ".mat": ("a MATLAB file", _mat),
    ".h5": ("an HDF5 file", _hdf5),
    ".hdf5": ("an HDF5 file", _hdf5),
}
