"""Write a recipe in the format that the output's name asks for."""

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jchgen.base import files
from jchgen.base.console import progress
from jchgen.base.errors import UserError
from jchgen.base.processes import ALONE, Processes
from jchgen.data.dataset import SHARD_BYTES, Columns, Recipe, Timing, concatenate, one_row_per_draw
from jchgen.data.npz import info_arrays, write_mat, write_npz
from jchgen.data.records import FILE_SUFFIXES, FOREIGN_SUFFIXES, begun_provenance, write_records
from jchgen.radio.antenna_order import moves
from jchgen.radio.panels import OUR_ORDER, Site

MAX_MAT_BYTES = 2**31 - 2**10
# Headers, and the padding of each shard.
CONTAINER_OVERHEAD = 1.005

MakeRows = Callable[[int, int, Callable[[int], None]], Columns]
"""From the first row, the row after the last, and a function to tell how many are done."""


def rows_per_shard(row_bytes: int) -> int:
    """A power of two, like the batches that the rows are made in."""
    return int(2 ** max(round(math.log2(SHARD_BYTES / row_bytes)), 0))


@dataclass(frozen=True)
class Output:
    """An .npz file, a .mat file or a dataset folder. A bad name is refused before any work."""

    path: Path
    overwrite: bool = False
    inputs: Iterable[Path | None] = ()
    processes: Processes = ALONE

    def __post_init__(self) -> None:
        files.refuse_stored(self.path)
        files.refuse_input(self.path, self.inputs)
        if self._suffix in FOREIGN_SUFFIXES:
            raise UserError(
                f"--out {self.path}: the output is an .npz file, a .mat file or a folder."
            )
        if self._suffix in FILE_SUFFIXES:
            if self.processes.size > 1:
                raise UserError(f"--out {self.path}: several processes need a dataset folder.")
            files.refuse_overwrite(self.path, unless=self.overwrite)

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_file(self) -> bool:
        return self._suffix in FILE_SUFFIXES

    def antenna_order(self, asked: str | None, usual: str) -> str:
        """The order to write in. Dataset folders have ours, and remember the user's."""
        moves(asked or usual)
        if self._suffix in FILE_SUFFIXES:
            return asked or usual
        if asked not in (None, OUR_ORDER):
            raise UserError(
                f"--out {self.path}: only an .npz or .mat file takes another antenna order."
            )
        return OUR_ORDER

    def write_rows(
        self,
        label: str,
        info: Site | Timing,
        provenance: dict[str, Any],
        make_rows: MakeRows,
        *,
        count: int,
        row_bytes: int,
        per_shard: int | None = None,
        order: str = OUR_ORDER,
    ) -> None:
        """Write `count` rows, of which any run can be made on its own, and show the progress.

        A folder that another machine began keeps its size of shard.
        """
        rows = (
            begun_provenance(self.path).get("rows_per_shard")
            or per_shard
            or rows_per_shard(row_bytes)
        )
        provenance = provenance | {"rows_per_shard": rows}
        with progress(label, count) as bar:

            def make_shard(shard: int) -> Columns:
                first, stop = shard * rows, min((shard + 1) * rows, count)
                columns = make_rows(first, stop, lambda done: bar.reach(first + done))
                bar.reach(stop)
                return columns

            recipe = Recipe(info, provenance, math.ceil(count / rows), make_shard)
            self.write(recipe, count, row_bytes, order)

    def write(self, recipe: Recipe, count: int, row_bytes: int, order: str = OUR_ORDER) -> None:
        """The recipe's antennas are in `order`."""
        if self._suffix == ".mat" and count * row_bytes > MAX_MAT_BYTES:
            raise UserError(f"--out {self.path}: a .mat holds at most 2 GiB. Use .npz or a folder.")
        if self._suffix not in FILE_SUFFIXES:
            with self.processes.together():
                require_space(self.path, count * row_bytes)
            make, info = recipe.make_shard, recipe.info
            flat = replace(recipe, make_shard=lambda shard: one_row_per_draw(make(shard), info))
            write_records(self.path, flat, self.processes)
            return
        shards = map(recipe.make_shard, range(recipe.shard_count))
        with files.exclusive_file(self.path, self.overwrite):
            require_space(self.path, count * row_bytes)
            if self._suffix == ".npz":
                write_npz(self.path, recipe.info, count, shards, order)
                return
            write_mat(self.path, concatenate(shards) | info_arrays(recipe.info, order))


def require_space(out: Path, size_bytes: int) -> None:
    # A killed command's partial shards are about to be removed.
    taken = sum(path.stat().st_size for path in out.glob("*.array_record*"))
    needed, where = CONTAINER_OVERHEAD * size_bytes - taken, out.resolve()
    free = shutil.disk_usage(next(x for x in (where, *where.parents) if x.exists())).free
    if needed > free:
        raise UserError(
            f"--out {out} needs {needed / 1e9:,.2f} GB, and its disk has {free / 1e9:,.2f} GB free."
        )
