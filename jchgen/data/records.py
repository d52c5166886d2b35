"""Dataset folders: ArrayRecord shards and a JSON manifest. docs/formats.md gives the format."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from jchgen.base import files
from jchgen.base.console import note
from jchgen.base.errors import UserError, first_line, reading
from jchgen.base.processes import ALONE, Processes
from jchgen.base.settings import Count, Natural, as_json, differences
from jchgen.base.threads import CORES, in_threads
from jchgen.base.version import VERSION
from jchgen.data.dataset import AXES, Columns, Dataset, Recipe, Timing, axes_of, cut, rows_per_block
from jchgen.radio.panels import Site

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
UNFINISHED = "unfinished.json"
FILE_SUFFIXES = (".npz", ".mat")
# Not ours, and surely not meant as the name of a dataset folder.
FOREIGN_SUFFIXES = (".npy", ".csv", ".txt", ".json", ".h5", ".hdf5", ".pt", ".pkl", ".zip")
# Each holds a shard in memory. Several keep a fast disk busy while one of them waits for fsync.
WRITERS = min(CORES, 4)
OPEN_SHARDS = 32
REMEDY = "Restore it, or run the command that made the folder again, which remakes damaged shards."


@dataclass(frozen=True)
class Column:
    dtype: Literal["<c8", "<f8", "|b1"]
    axes: dict[str, Count]
    """The axes of one row, slowest first. They have names so that a later format can add one."""

    @property
    def row_type(self) -> np.dtype:
        return np.dtype((self.dtype, tuple(self.axes.values())))


@dataclass(frozen=True)
class Manifest:
    format_version: int
    kind: Literal["site", "sequences"]
    info: Site | Timing
    columns: dict[str, Column]
    rows_per_record: Count
    shard_rows: tuple[Natural, ...]
    provenance: dict[str, Any]

    @property
    def row_bytes(self) -> int:
        return sum(column.row_type.itemsize for column in self.columns.values())


class RecordBlocks(Sequence[Columns]):
    """Random access to a folder's records. Threads can share it, as each has its own readers."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        records = -(-np.array(manifest.shard_rows, int) // manifest.rows_per_record)
        self._first_record = np.concatenate([[0], np.cumsum(records)])
        # Opening a shard takes twice as long as reading a record. A dropped reader closes.
        self._reader = lru_cache(OPEN_SHARDS)(lambda thread, path: _reader(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordBlocks, (self._folder, self._manifest)

    @property
    def row_counts(self) -> list[int]:
        size = self._manifest.rows_per_record
        return [min(size, n - at) for n in self._manifest.shard_rows for at in range(0, n, size)]

    def __len__(self) -> int:
        return int(self._first_record[-1])

    def __getitem__(self, index: int) -> Columns:  # type: ignore[override]
        manifest, index = self._manifest, range(len(self))[index]
        shard = int(np.searchsorted(self._first_record, index, side="right")) - 1
        record = int(index - self._first_record[shard])
        rows_left = manifest.shard_rows[shard] - record * manifest.rows_per_record
        rows = min(manifest.rows_per_record, rows_left)
        path = _shard_path(self._folder, shard)
        with reading(path, "an ArrayRecord shard", REMEDY):
            (payload,) = self._reader((os.getpid(), threading.get_ident()), path).read([record])
            if len(payload) != rows * manifest.row_bytes:
                raise ValueError(f"record {record} does not hold the manifest's {rows} rows")
        block, offset = {}, 0
        for name, column in manifest.columns.items():
            block[name] = np.frombuffer(payload, column.row_type, rows, offset)
            offset += block[name].nbytes
        return block


def read_records(folder: Path) -> Dataset[Any]:
    if not (folder / MANIFEST).exists():
        if (folder / UNFINISHED).exists():
            raise UserError(f"{folder} is unfinished. Run the command that began it again.")
        raise UserError(f"{folder} is not a dataset folder: it has no {MANIFEST}.")
    manifest = files.read_json(folder / MANIFEST, Manifest, FORMAT_VERSION)
    shapes = {name: column.row_type.shape for name, column in manifest.columns.items()}
    if isinstance(manifest.info, Site):
        fits = shapes.get("channels") == manifest.info.channel_shape and "positions" in shapes
    else:
        fits = len(shapes.get("csi", ())) == len(AXES["csi"])
    if not fits:
        raise UserError(f"{folder / MANIFEST}: its columns {shapes} do not fit its info.")
    with reading(folder / MANIFEST, "a manifest"):
        draws = manifest.provenance.get("settings", {}).get("draws")
        if draws is not None and sum(manifest.shard_rows) % draws:
            raise ValueError(f"its rows do not divide into {draws} draws")
    return Dataset(str(folder), manifest.info, RecordBlocks(folder, manifest), draws)


def write_records(folder: Path, recipe: Recipe, processes: Processes = ALONE) -> int:
    """Write the shards that are missing or damaged, then the manifest. Returns the number of rows.

    Shards are written in the background, while the next are made.
    """
    if folder.suffix.lower() in FILE_SUFFIXES + FOREIGN_SUFFIXES and not folder.is_dir():
        raise UserError(
            f"--out {folder}: this command writes a dataset folder. Leave {folder.suffix} out of "
            "its name. `jchgen convert` then makes an .npz or .mat file of it."
        )
    provenance, shards = {"jchgen": VERSION, **recipe.provenance}, range(recipe.shard_count)
    with processes.led(_claimed(folder, recipe, provenance)):
        with processes.together():
            manifest = _begun(folder, provenance)
            assert manifest is not None
            made = (
                (_shard_path(folder, shard), recipe.make_shard(shard))
                for shard in _to_be_made(folder, processes.share(shards), manifest)
            )
            for _ in in_threads(lambda job: _write_shard(manifest, *job), made, WRITERS):
                pass
        shard_rows = tuple(_count_rows(_shard_path(folder, shard), manifest) for shard in shards)
        if processes.leads:
            files.write_json(folder / MANIFEST, as_json(replace(manifest, shard_rows=shard_rows)))
            (folder / UNFINISHED).unlink(missing_ok=True)
    return sum(shard_rows)


@contextmanager
def _claimed(folder: Path, recipe: Recipe, provenance: dict[str, Any]) -> Iterator[None]:
    # The first shard comes before the folder, so that a recipe that cannot work leaves nothing.
    first_shard = None if _begun(folder, provenance) else recipe.make_shard(0)
    with files.exclusive(folder):
        if _begun(folder, provenance) is None:
            assert first_shard is not None
            manifest = _describe(recipe.info, first_shard, provenance)
            files.write_json(folder / UNFINISHED, as_json(manifest))
            _write_shard(manifest, _shard_path(folder, 0), first_shard)
        del first_shard
        yield


def _to_be_made(folder: Path, shards: range, manifest: Manifest) -> list[int]:
    """Reads all that is there, since only reading tests ArrayRecord's checksums."""

    def is_sound(shard: int) -> bool:
        try:
            with _open_shard(_shard_path(folder, shard)) as reader:
                for record in range(reader.num_records()):
                    reader.read([record])
            rows = _count_rows(_shard_path(folder, shard), manifest)
        except (UserError, RuntimeError):
            return False
        return not manifest.shard_rows or rows == manifest.shard_rows[shard]

    present, sound = [shard for shard in shards if _shard_path(folder, shard).exists()], set()
    if len(present) > 1:
        note(f"Checking the {len(present):,} shards that {folder} has already.")
    for shard, passed in zip(present, in_threads(is_sound, present, CORES), strict=True):
        if passed:
            sound.add(shard)
        else:
            note(f"{_shard_path(folder, shard)} is damaged, and will be made again.")
    return [shard for shard in shards if shard not in sound]


def begun_provenance(folder: Path) -> dict[str, Any]:
    """Of whatever job has written in `folder`."""
    return manifest.provenance if (manifest := _any_manifest(folder)) else {}


def _any_manifest(folder: Path) -> Manifest | None:
    path = next(filter(Path.exists, (folder / MANIFEST, folder / UNFINISHED)), None)
    return files.read_json(path, Manifest, FORMAT_VERSION) if path else None


def _begun(folder: Path, provenance: dict[str, Any]) -> Manifest | None:
    """The manifest of the same job's earlier work in `folder`; None if the folder is unused."""
    if manifest := _any_manifest(folder):
        if difference := next(differences(manifest.provenance, provenance), None):
            raise UserError(f"{folder} holds other data: {difference}. Choose another --out.")
        return manifest
    if not files.is_unused(folder):
        raise UserError(f"{folder} exists and is not an empty folder. Choose another --out.")
    return None


def _describe(info: Site | Timing, shard: Columns, provenance: dict[str, Any]) -> Manifest:
    columns = {
        name: Column(array.dtype.str, dict(zip(axes_of(name, info), array.shape[1:], strict=True)))  # type: ignore[arg-type]
        for name, array in shard.items()
    }
    kind: Any = "site" if isinstance(info, Site) else "sequences"
    return Manifest(FORMAT_VERSION, kind, info, columns, rows_per_block(shard), (), provenance)


def _shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard:05d}.array_record"


def _reader(path: Path) -> Any:
    reader = ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        reader.close()  # raises the cause
    return reader


def _open_shard(path: Path) -> closing[Any]:
    return closing(_reader(path))


def _write_shard(manifest: Manifest, path: Path, shard: Columns) -> None:
    with files.atomic(path) as partial:
        try:
            with closing(ArrayRecordWriter(str(partial), "group_size:1,uncompressed")) as writer:
                for block in cut(shard, manifest.rows_per_record):
                    writer.write(b"".join(np.ravel(block[name]).data for name in manifest.columns))
        except RuntimeError as error:  # ArrayRecord's type for a full disk
            raise OSError(f"{path}: cannot be written ({first_line(error)})") from error


def _count_rows(path: Path, manifest: Manifest) -> int:
    with reading(path, "an ArrayRecord shard", REMEDY), _open_shard(path) as reader:
        if not (records := reader.num_records()):
            return 0
        last_rows = len(reader.read([records - 1])[0]) // manifest.row_bytes
    return int((records - 1) * manifest.rows_per_record + last_rows)
