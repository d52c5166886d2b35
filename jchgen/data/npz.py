"""Write the public `.npz` layout, and read back the arrays of a run."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.data.arrays import listing, open_arrays
from jchgen.data.dataset import Columns, Timing, signal_key
from jchgen.data.file_info import info_arrays
from jchgen.radio.panels import OUR_ORDER, Site


def read_arrays(path: Path, keys: Iterable[str]) -> Columns:
    arrays = open_arrays(path)
    if missing := [key for key in keys if key not in arrays]:
        raise UserError(f"{path} lacks {', '.join(missing)}. It has: {listing(arrays)}.")
    return {key: arrays[key].whole() for key in keys}


def write_npz(
    path: Path, info: Site | Timing, rows: int, blocks: Iterable[Columns], order: str = OUR_ORDER
) -> None:
    """Write `rows` rows whose antennas are in `order`, holding one block's signal at a time."""
    key = signal_key(info)
    small_columns: dict[str, list[np.ndarray]] = {}
    with files.atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:

        def write_rows(name: str, parts: Iterable[np.ndarray]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                for number, part in enumerate(map(np.ascontiguousarray, parts)):
                    if number == 0:
                        header = np.lib.format.header_data_from_array_1_0(part)
                        header["shape"] = (rows, *part.shape[1:])
                        np.lib.format.write_array_header_1_0(member, header)
                    member.write(part.data)

        def signal_of(block: Columns) -> np.ndarray:
            for name in sorted(block.keys() - {key}):
                # A view would keep the whole block alive.
                small_columns.setdefault(name, []).append(block[name].copy())
            return block[key]

        write_rows(key, map(signal_of, blocks))
        for name, parts in small_columns.items():
            write_rows(name, parts)
        for name, array in info_arrays(info, order).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array)
