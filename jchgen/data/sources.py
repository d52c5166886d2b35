"""From a path on the command line to a dataset or to positions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError, reading
from jchgen.data.dataset import Dataset, as_positions
from jchgen.data.npz import read_arrays, read_npy, read_npy_array, read_npz
from jchgen.data.position_table import read_position_table
from jchgen.data.records import read_records
from jchgen.radio.panels import Site

BUILT_IN_SITE = Path(__file__).parent / "built_in_site"
DATASET_READERS: dict[str, Callable[[Path], Dataset[Any]]] = {".npz": read_npz, ".npy": read_npy}


def open_dataset(path: Path) -> Dataset[Any]:
    with reading(path, "a dataset"):
        if path.is_dir():
            return read_records(path)
        if reader := DATASET_READERS.get(path.suffix.lower()):
            return reader(path)
    raise UserError(f"{path}: give a dataset folder or a {' or '.join(DATASET_READERS)} file.")


def read_positions(path: Path) -> Float[np.ndarray, "n coordinates"]:
    if path.is_dir():
        blocks = read_records(path).of_kind(Site).blocks
        values = np.concatenate([block["positions"].copy() for block in blocks])
    elif path.suffix.lower() == ".npz":
        values = read_arrays(path, ["positions"])["positions"]
    elif path.suffix.lower() == ".npy":
        values = read_npy_array(path)
    else:
        values = read_position_table(path)
    return as_positions(f"{path}: positions", values)
