"""The public `.npz` layout, whose keys `.mat` output shares. docs/formats.md lists them."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jchgen.base import files
from jchgen.base.errors import UserError, reading
from jchgen.data.dataset import Columns, Dataset, as_positions, require_finite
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


def read_npz(path: Path) -> Dataset:
    arrays = read_arrays(path, REQUIRED_KEYS, OPTIONAL_KEYS)
    site = _site(path, arrays)
    positions = as_positions(f"{path}: positions", arrays["positions"])
    channels = arrays["channels"]
    if channels.dtype.kind != "c":
        raise UserError(f"{path}: channels must be complex, not {channels.dtype}.")
    expected = (len(positions), *site.channel_shape)
    if channels.ndim not in (3, 4) or (channels.shape[0], *channels.shape[-2:]) != expected:
        raise UserError(
            f"{path}: channels has shape {channels.shape}, but positions, ue_panel and bs_panel "
            f"call for {expected}: [N, UE antennas, BS antennas]."
        )
    with np.errstate(over="ignore"):
        columns = {"channels": channels.astype(np.complex64, copy=False), "positions": positions}
    require_finite(f"{path}: channels", columns["channels"])
    if "los" in arrays:
        los = arrays["los"]
        if los.size != len(positions) or not np.isin(los, (0, 1)).all():
            raise UserError(f"{path}: los must be {len(positions)} values, each true or false.")
        columns["los"] = los.ravel().astype(bool)
    return Dataset.in_memory(str(path), site, one_row_per_draw(columns))


def one_row_per_draw(columns: Columns) -> Columns:
    """Turn channels [N, K, ...] into N·K rows, repeating the other columns."""
    channels = columns["channels"]
    if channels.ndim == 3:
        return columns
    others = {name: column for name, column in columns.items() if name != "channels"}
    return {"channels": channels.reshape(-1, *channels.shape[2:])} | {
        name: column.repeat(channels.shape[1], axis=0) for name, column in others.items()
    }


def site_arrays(site: Site) -> Columns:
    values = {
        "bs_panel": (site.bs_panel.rows, site.bs_panel.columns),
        "ue_panel": (site.ue_panel.rows, site.ue_panel.columns),
        "bs_position": site.bs_position,
        "bs_orientation_deg": site.bs_orientation_deg,
        "carrier_hz": site.carrier_hz,
    }
    return {key: np.array(value) for key, value in values.items() if value is not None}


def write_npz(path: Path, site: Site, rows: int, blocks: Iterable[Columns]) -> None:
    """Write `rows` rows, holding the channels of only one block in memory at a time."""
    small_columns: dict[str, list[np.ndarray]] = {}
    with files.atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        with archive.open("channels.npy", "w", force_zip64=True) as member:
            for number, block in enumerate(blocks):
                channels = np.ascontiguousarray(block["channels"])
                if number == 0:
                    header = np.lib.format.header_data_from_array_1_0(channels)
                    header["shape"] = (rows, *channels.shape[1:])
                    np.lib.format.write_array_header_1_0(member, header)
                member.write(channels.data)
                for name in sorted(block.keys() - {"channels"}):
                    small_columns.setdefault(name, []).append(block[name])
        arrays = {name: np.concatenate(parts) for name, parts in small_columns.items()}
        for name, array in (arrays | site_arrays(site)).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def _site(path: Path, arrays: Columns) -> Site:
    def numbers(key: str, count: int) -> list[float]:
        values = arrays[key].ravel()
        if values.dtype.kind not in "fiu" or len(values) != count or not np.isfinite(values).all():
            raise UserError(f"{path}: {key} must be {count} finite number(s), not {values}.")
        return list(map(float, values))

    def panel(key: str) -> Panel:
        sides = numbers(key, 2)
        if not all(side >= 1 and side.is_integer() for side in sides):
            raise UserError(f"{path}: {key} must be (rows, columns), not {arrays[key]}.")
        return Panel(*map(int, sides))

    def vector(key: str) -> tuple[float, float, float] | None:
        if key not in arrays:
            return None
        x, y, z = numbers(key, 3)
        return x, y, z

    carrier_hz = numbers("carrier_hz", 1)[0] if "carrier_hz" in arrays else None
    if carrier_hz is not None and carrier_hz <= 0:
        raise UserError(f"{path}: carrier_hz must be positive, not {carrier_hz}.")
    orientation = vector("bs_orientation_deg") or (0.0, 0.0, 0.0)
    return Site(
        panel("bs_panel"), panel("ue_panel"), vector("bs_position"), orientation, carrier_hz
    )
