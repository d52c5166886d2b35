"""The named arrays of a file, from the reader that its suffix calls for."""

from collections.abc import Callable, Iterator
from pathlib import Path

from jchgen.base.errors import UserError, reading
from jchgen.data.readers import hdf5, matlab, npy, wifi
from jchgen.data.readers.stored_array import StoredArray

READERS: dict[str, tuple[str, Callable[[Path], Iterator[StoredArray]]]] = {
    ".npz": ("an .npz file", npy.read_npz),
    ".npy": ("an .npy file", npy.read_npy),
    ".mat": ("a MATLAB file", matlab.read_mat),
    ".h5": ("an HDF5 file", hdf5.read_hdf5),
    ".hdf5": ("an HDF5 file", hdf5.read_hdf5),
    ".dat": ("a Wi-Fi capture", wifi.read_dat),
    ".pcap": ("a Wi-Fi capture", wifi.read_pcap),
}

Arrays = dict[str, StoredArray]


def open_arrays(path: Path) -> Arrays:
    if path.suffix.lower() not in READERS:
        with reading(path, "a dataset"):
            raise UserError(
                f"{path}: give a dataset folder, or a file that ends in {', '.join(READERS)}."
            )
    kind, list_arrays = READERS[path.suffix.lower()]
    with reading(path, kind):
        return {array.name: array for array in list_arrays(path)}


def listing(arrays: Arrays, most: int = 12) -> str:
    shown = [f"{a.name} {a.dtype.name}{list(a.shape)}" for a in list(arrays.values())[:most]]
    return ", ".join(shown + ["..."] * (len(arrays) > most)) or "no array"
