"""HDF5 files, with MATLAB's reversed axes put back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.data.readers.stored_array import Slices, StoredArray

# Deflate cannot pack tighter, so an HDF5 array that seems to was never written.
MAX_COMPRESSION = 1100
SMALL_BYTES = 2**26
COMPLEX_FIELDS = (("real", "imag"), ("re", "im"), ("r", "i"))


def read_hdf5(path: Path) -> Iterator[StoredArray]:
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

    if node.dtype.hasobject and node.dtype.metadata.get("vlen") in (str, bytes):
        dtype = np.dtype(bytes)  # h5py gives text as objects

    fault = None
    if node.external or node.is_virtual:
        fault = "lies in other files. Save it within one file."
    elif node.nbytes > max(SMALL_BYTES, MAX_COMPRESSION * node.id.get_storage_size()):
        fault = (
            f"claims {node.nbytes:,} bytes, past the limit of {MAX_COMPRESSION:,} times what the "
            "file stores of it. Check that it is whole."
        )

    def fetch(slices: Slices) -> np.ndarray:
        values = np.asarray(node[slices[order]], None if parts else dtype)
        if parts:
            fields, values = values, np.empty(values.shape, dtype)
            values.real, values.imag = fields[parts[0]], fields[parts[1]]
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array("".join(map(chr, values.ravel())))
        return values.T if from_matlab else values

    chunks = node.chunks[order] if node.chunks else None
    return StoredArray(path, name, node.shape[order], dtype, fetch, from_matlab, fault, chunks)
