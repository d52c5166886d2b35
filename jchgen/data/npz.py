"""The public `.npz` layout, whose keys `.mat` output shares. docs/formats.md lists them."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jchgen.base import files
from jchgen.base.errors import UserError, reading
from jchgen.data.dataset import (
    AXES,
    Columns,
    Dataset,
    Timing,
    as_complex,
    as_positions,
    as_sequences,
    signal_key,
)
from jchgen.radio.panels import Panel, Site

MAX_ARRAY_BYTES = 2**33
REQUIRED_KEYS = ("channels", "positions", "bs_panel", "ue_panel")
OPTIONAL_KEYS = ("los", "bs_position", "bs_orientation_deg", "carrier_hz")


def read_arrays(path: Path, required: Iterable[str], optional: Iterable[str] = ()) -> Columns:
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        if missing := [key for key in required if key not in members]:
            raise UserError(f"{path} lacks {', '.join(missing)}. It has: {', '.join(members)}.")
        arrays = {}
        for key in (key for key in (*required, *optional) if key in members):
            if members[key].file_size > MAX_ARRAY_BYTES:
                raise UserError(
                    f"{path}: {key} is past the limit of {MAX_ARRAY_BYTES >> 30} GiB for an .npz "
                    "array. Use a dataset folder, which is read in blocks."
                )
            with archive.open(members[key]) as member:
                arrays[key] = np.lib.format.read_array(member, allow_pickle=False)
        return arrays


def read_npz(path: Path) -> Dataset[Any]:
    arrays = read_arrays(path, (), ("csi", "frame_period_s"))
    return _sequences(path, arrays) if "csi" in arrays else _site_channels(path)


def read_npy_array(path: Path) -> np.ndarray:
    with reading(path, "an .npy file"):
        return np.lib.format.open_memmap(path, mode="r")


def read_npy(path: Path) -> Dataset[Timing]:
    """A bare array can only be CSI sequences: a site needs positions and panels as well."""
    return _sequences(path, {"csi": read_npy_array(path)})


def _sequences(path: Path, arrays: Columns) -> Dataset[Timing]:
    timing = Timing(_positive(path, arrays, "frame_period_s"))
    return Dataset.in_memory(
        str(path), timing, {"csi": as_sequences(f"{path}: csi", arrays["csi"])}
    )


def _site_channels(path: Path) -> Dataset[Site]:
    arrays = read_arrays(path, REQUIRED_KEYS, OPTIONAL_KEYS)
    site = _site(path, arrays)
    positions = as_positions(f"{path}: positions", arrays["positions"])
    channels = arrays["channels"]
    expected = (len(positions), *site.channel_shape)
    if channels.ndim not in (3, 4) or (channels.shape[0], *channels.shape[-2:]) != expected:
        raise UserError(
            f"{path}: channels has shape {channels.shape}, but positions, ue_panel and bs_panel "
            f"call for {expected}: [N, UE antennas, BS antennas]."
        )
    columns = {"channels": as_complex(f"{path}: channels", channels), "positions": positions}
    if "los" in arrays:
        los = arrays["los"]
        if los.size != len(positions) or not np.isin(los, (0, 1)).all():
            raise UserError(f"{path}: los must be {len(positions)} values, each true or false.")
        columns["los"] = los.ravel().astype(bool)
    return Dataset.in_memory(str(path), site, one_row_per_draw(columns))


def one_row_per_draw(columns: Columns) -> Columns:
    """Turn a first column [N, K, ...] into N·K rows, and repeat the others to match."""
    (key, signal), *others = columns.items()
    if signal.ndim == 1 + len(AXES[key]):
        return columns
    repeated = {name: column.repeat(signal.shape[1], axis=0) for name, column in others}
    return {key: signal.reshape(-1, *signal.shape[2:]), **repeated}


def info_arrays(info: Site | Timing) -> Columns:
    values = {
        key: (value.rows, value.columns) if isinstance(value, Panel) else value
        for key, value in vars(info).items()
    }
    return {key: np.array(value) for key, value in values.items() if value is not None}


def write_npz(path: Path, info: Site | Timing, rows: int, blocks: Iterable[Columns]) -> None:
    """Write `rows` rows, holding the signal of only one block in memory at a time."""
    key = signal_key(info)
    small_columns: dict[str, list[np.ndarray]] = {}
    with files.atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
            for number, block in enumerate(blocks):
                signal = np.ascontiguousarray(block[key])
                if number == 0:
                    header = np.lib.format.header_data_from_array_1_0(signal)
                    header["shape"] = (rows, *signal.shape[1:])
                    np.lib.format.write_array_header_1_0(member, header)
                member.write(signal.data)
                for name in sorted(block.keys() - {key}):
                    small_columns.setdefault(name, []).append(block[name])
        arrays = {name: np.concatenate(parts) for name, parts in small_columns.items()}
        for name, array in (arrays | info_arrays(info)).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def _site(path: Path, arrays: Columns) -> Site:
    def panel(key: str) -> Panel:
        sides = _numbers(path, arrays, key, 2)
        if not all(side >= 1 and side.is_integer() for side in sides):
            raise UserError(f"{path}: {key} must be (rows, columns), not {arrays[key]}.")
        return Panel(*map(int, sides))

    def vector(key: str) -> tuple[float, float, float] | None:
        if key not in arrays:
            return None
        x, y, z = _numbers(path, arrays, key, 3)
        return x, y, z

    return Site(
        bs_panel=panel("bs_panel"),
        ue_panel=panel("ue_panel"),
        bs_position=vector("bs_position"),
        bs_orientation_deg=vector("bs_orientation_deg") or (0.0, 0.0, 0.0),
        carrier_hz=_positive(path, arrays, "carrier_hz"),
    )


def _numbers(path: Path, arrays: Columns, key: str, count: int) -> list[float]:
    values = arrays[key].ravel()
    if values.dtype.kind not in "fiu" or len(values) != count or not np.isfinite(values).all():
        raise UserError(f"{path}: {key} must be {count} finite number(s), not {values}.")
    return list(map(float, values))


def _positive(path: Path, arrays: Columns, key: str) -> float | None:
    if key not in arrays:
        return None
    (value,) = _numbers(path, arrays, key, 1)
    if value <= 0:
        raise UserError(f"{path}: {key} must be positive, not {value}.")
    return value
