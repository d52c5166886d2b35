"""Write the public `.npz` layout, and read back the arrays of a run."""

import shutil
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.base.threads import in_threads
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
    """Write `rows` rows whose antennas are in `order`, in the background while more are made.

    A zip file takes one array at a time, so all but the signal wait in temporary files.
    """
    key, waiting = signal_key(info), dict[str, IO[bytes]]()
    with ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(files.atomic(path)), "w"))

        def member(name: str) -> IO[bytes]:
            return archive.open(f"{name}.npy", "w", force_zip64=True)

        def append(block: Columns) -> None:
            for name, column in block.items():
                column = np.ascontiguousarray(column)
                if name not in waiting:
                    waiting[name] = (
                        signal
                        if name == key
                        else stack.enter_context(TemporaryFile(dir=path.parent))
                    )
                    header = np.lib.format.header_data_from_array_1_0(column)
                    header["shape"] = (rows, *column.shape[1:])
                    np.lib.format.write_array_header_1_0(waiting[name], header)
                waiting[name].write(column.data)

        with member(key) as signal:
            for _ in in_threads(append, blocks, 1):
                pass
        for name in sorted(waiting.keys() - {key}):
            waiting[name].seek(0)
            with member(name) as file:
                shutil.copyfileobj(waiting[name], file)
        for name, array in info_arrays(info, order).items():
            with member(name) as file:
                np.lib.format.write_array(file, array)
