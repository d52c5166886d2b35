"""Write a recipe in the format that the output's name asks for."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from scipy.io import savemat

from jchgen.base import files
from jchgen.base.errors import UserError
from jchgen.data.dataset import Recipe, concatenate, one_row_per_draw
from jchgen.data.file_info import info_arrays
from jchgen.data.npz import write_npz
from jchgen.data.records import write_records
from jchgen.radio.antenna_order import moves
from jchgen.radio.panels import OUR_ORDER

FILE_SUFFIXES = (".npz", ".mat")
# Not ours, and surely not meant as the name of a dataset folder.
FOREIGN_SUFFIXES = (".npy", ".csv", ".txt", ".json", ".h5", ".hdf5", ".pt", ".pkl", ".zip")
MAX_MAT_BYTES = 2**31 - 2**10


def check_output(out: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Raise now, before any work, what `write_output` would make of this name."""
    suffix = out.suffix.lower()
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"--out {out} is an input as well, and would be lost. Choose another.")
    if suffix in FOREIGN_SUFFIXES:
        raise UserError(f"--out {out}: the output is an .npz file, a .mat file or a folder.")
    if suffix in FILE_SUFFIXES and not overwrite:
        files.refuse_overwrite(out)


def output_order(out: Path, asked: str | None, usual: str) -> str:
    """The antenna order to write in. Dataset folders have ours, and remember the user's."""
    moves(asked or usual)
    if out.suffix.lower() in FILE_SUFFIXES:
        return asked or usual
    if asked not in (None, OUR_ORDER):
        raise UserError(f"--out {out}: only an .npz or .mat file takes another antenna order.")
    return OUR_ORDER


def write_output(
    out: Path, recipe: Recipe, rows: int, size_bytes: int, order: str = OUR_ORDER
) -> None:
    """The recipe's antennas are in `order`."""
    suffix = out.suffix.lower()
    if suffix == ".mat" and size_bytes > MAX_MAT_BYTES:
        raise UserError(f"--out {out}: a .mat variable holds at most 2 GiB. Use .npz or a folder.")
    _require_space(out, size_bytes)
    shards = map(recipe.make_shard, range(recipe.shard_count))
    if suffix == ".npz":
        write_npz(out, recipe.info, rows, shards, order)
    elif suffix == ".mat":
        arrays = concatenate(shards) | info_arrays(recipe.info, order)
        with files.atomic(out) as partial, partial.open("wb") as file:
            savemat(file, arrays)
    else:
        flat = replace(recipe, make_shard=lambda shard: one_row_per_draw(recipe.make_shard(shard)))
        write_records(out, flat)


def _require_space(out: Path, size_bytes: int) -> None:
    already_written = sum(path.stat().st_size for path in out.glob("*.array_record"))
    folder = next(path for path in out.resolve().parents if path.exists())
    if (needed := size_bytes - already_written) > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"--out {out} needs {needed / 1e9:,.1f} GB, and its disk has {free / 1e9:,.1f} GB free."
        )
