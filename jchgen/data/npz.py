"""Write the public layout as `.npz` or `.mat`, and read back the arrays of a run."""

import io
import math
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from zlib_ng import zlib_ng

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.base.threads import in_threads
from jchgen.data.arrays import listing, open_arrays
from jchgen.data.dataset import Columns, Timing
from jchgen.radio.panels import OUR_ORDER, Panel, Site

ORDER_KEY = "antenna_order"
USER_ORDER_KEY = "user_antenna_order"
# Outside the arrays, so that it does not pass into a file that is made from them.
SIGNATURE = b"Written by jchgen"
MAT_HEADER_BYTES = 116


def is_signed(path: Path) -> bool:
    """Whether the file is as jchgen wrote it."""
    with path.open("rb") as file:
        start = file.read(MAT_HEADER_BYTES)
        file.seek(max(path.stat().st_size - len(SIGNATURE), 0))
        return start.endswith(SIGNATURE) or file.read() == SIGNATURE


def write_mat(path: Path, arrays: Columns) -> None:
    from scipy.io import savemat

    with files.atomic(path) as partial, partial.open("wb") as file:
        savemat(file, arrays)
        file.seek(MAT_HEADER_BYTES - len(SIGNATURE))
        file.write(SIGNATURE)


def info_arrays(info: Site | Timing, order: str = OUR_ORDER) -> Columns:
    """The keys that say `info` in a file whose channels are in `order`."""
    values: dict[str, Any] = {}
    for key, value in vars(info).items():
        if isinstance(value, Panel):
            side = "bs" if key == "panel" else key.removesuffix("_panel")
            values[f"{side}_panel"] = value.rows, value.columns
            for name in ("polarisations", "spacing"):
                if getattr(value, name) != getattr(Panel, name):
                    values[f"{side}_{name}"] = getattr(value, name)
        elif key == ORDER_KEY:
            values[ORDER_KEY] = order
            values[USER_ORDER_KEY] = None if value == order else value
        elif key == "stations" and value:
            values["bs_count"] = len(value)
            values["bs_position"] = [x.position for x in value] if value[0].position else None
            values["bs_orientation_deg"] = [x.orientation_deg for x in value]
        else:
            values[key] = value
    return {key: np.array(value) for key, value in values.items() if value is not None}


def read_arrays(path: Path, keys: Iterable[str]) -> Columns:
    arrays = open_arrays(path)
    if missing := [key for key in keys if key not in arrays]:
        raise UserError(f"{path} lacks {', '.join(missing)}. It has: {listing(arrays)}.")
    return {key: arrays[key].whole() for key in keys}


def write_npz(
    path: Path, info: Site | Timing, rows: int, blocks: Iterable[Columns], order: str = OUR_ORDER
) -> None:
    """Write `rows` rows whose antennas are in `order`, in the background while more are made."""
    members: dict[str, _Member] = {}
    with files.atomic(path) as partial, partial.open("wb") as file:

        def append(block: Columns) -> None:
            for name, column in block.items():
                if name not in members:
                    start = max((member.end for member in members.values()), default=0)
                    members[name] = _Member(file, start, name, column, rows)
                members[name].append(np.ascontiguousarray(column).data)

        for _ in in_threads(append, blocks, 1):
            pass
        entries = [member.finish() for member in members.values()]
        file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file, "w") as archive:
            archive.infolist().extend(entries)
            archive.comment = SIGNATURE
            for name, array in info_arrays(info, order).items():
                with archive.open(f"{name}.npy", "w") as small:
                    np.lib.format.write_array(small, array)


class _Member:
    """A column's place in a zip file, which is known from the start.

    `zipfile` writes one member at a time, with a checksum that is slower than a fast disk.
    """

    def __init__(self, file: IO[bytes], start: int, name: str, like: np.ndarray, rows: int) -> None:
        header, shape = io.BytesIO(), (rows, *like.shape[1:])
        layout = {"descr": like.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, layout)
        self._file, self._entry = file, zipfile.ZipInfo(f"{name}.npy")
        self._entry.header_offset, self._entry.CRC = start, 0
        size = header.tell() + like.itemsize * math.prod(shape)
        self._entry.file_size = self._entry.compress_size = size
        self._at = start + len(self._entry.FileHeader(zip64=True))
        self.end = self._at + size
        self.append(header.getbuffer())

    def append(self, data: memoryview) -> None:
        self._entry.CRC = zlib_ng.crc32(data, self._entry.CRC)
        self._file.seek(self._at)
        self._at += self._file.write(data)

    def finish(self) -> zipfile.ZipInfo:
        assert self._at == self.end, f"{self._entry.filename} got another number of rows"
        self._file.seek(self._entry.header_offset)
        self._file.write(self._entry.FileHeader(zip64=True))
        return self._entry
