"""From a path on the command line to a dataset or to positions."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base.errors import UserError, reading
from jchgen.base.settings import as_json, checked, differences, flag
from jchgen.data.arrays import READERS, open_arrays
from jchgen.data.dataset import (
    Columns,
    Dataset,
    LazyBlocks,
    Timing,
    as_positions,
    cut,
    row_bytes,
    row_count,
    rows_per_block,
)
from jchgen.data.readers.stored_array import MAX_WHOLE_BYTES, StoredArray
from jchgen.data.records import read_records
from jchgen.importers.flags import FileFlags
from jchgen.importers.formats import UNKNOWN
from jchgen.importers.importer import import_arrays, positions_within
from jchgen.importers.metadata import Metadata
from jchgen.importers.positions import from_array
from jchgen.radio.panels import Site

BUILT_IN_SITE = Path(__file__).parents[1] / "data" / "built_in_site"
NO_FLAGS = FileFlags()
FOLDER_FLAGS = ("bs_position", "bs_orientation_deg", "carrier_hz")


def open_dataset(path: Path, flags: FileFlags = NO_FLAGS, kind: type | None = None) -> Dataset[Any]:
    """For reading in any order: a folder stays on disk, and a file is taken into memory."""
    dataset = stream_dataset(path, flags, kind)
    return dataset if path.is_dir() else loaded(dataset)


def open_if_given(path: Path | None, flags: FileFlags, kind: type | None) -> Dataset[Any] | None:
    if path is None and (given := _given(flags)):
        raise UserError(f"{flag(given[0])} says how to read --data, which is missing.")
    return None if path is None else open_dataset(path, flags, kind)


def stream_dataset(
    path: Path, flags: FileFlags = NO_FLAGS, kind: type | None = None
) -> Dataset[Any]:
    """For reading from first to last, at any size. `kind` is Site or Timing, if one is needed."""
    flags = checked(flags)
    if flags.nlos is not None:
        if flags.positions is not None:
            raise UserError("With --nlos, each file must hold its own positions. Drop --positions.")
        both = [stream_dataset(x, replace(flags, nlos=None), Site) for x in (path, flags.nlos)]
        return merged([each.of_kind(Site) for each in both], los=[True, False])
    if path.is_dir():
        return _folder(path, flags)
    arrays, positions = open_arrays(path), None
    if flags.positions is not None:
        values = read_positions(flags.positions, flags.positions_variable, finite=False)
        positions = from_array(StoredArray.of(flags.positions, "positions", values))
    return import_arrays(str(path), arrays, flags, positions, kind)


def dataset_of_arrays(channels: Any, positions: Any, los: Any, flags: FileFlags) -> Dataset[Any]:
    where, of_site = Path("from_arrays"), positions is not None
    given = {"channels" if of_site else "csi": channels, "positions": positions, "los": los}
    arrays = {
        name: StoredArray.of(where, name, np.array(values))  # a copy, which cannot change later
        for name, values in given.items()
        if values is not None
    }
    if of_site and not (flags.axes or flags.format) and len(arrays["channels"].shape) == 3:
        flags = replace(flags, axes=("user", "ue", "bs"))
    return loaded(import_arrays(str(where), arrays, flags, None, Site if of_site else Timing))


def loaded(dataset: Dataset[Any]) -> Dataset[Any]:
    blocks: list[Columns] = []
    for slab in dataset.blocks:
        if (len(dataset.blocks) - 1) * row_count(slab) * row_bytes(slab) > MAX_WHOLE_BYTES:
            raise UserError(
                f"{dataset.name} is past the limit of {MAX_WHOLE_BYTES >> 30} GiB for a file that "
                "is taken into memory. Make a dataset folder of it with `jchgen convert`."
            )
        blocks += cut(slab, rows_per_block(slab))
    return replace(dataset, blocks=blocks)


def merged(datasets: Sequence[Dataset[Any]], los: Sequence[bool] | None = None) -> Dataset[Any]:
    """One after the other. `los` labels all users of each."""
    if len(datasets) == 1:
        return datasets[0]
    if not all(len(each.blocks) for each in datasets):
        raise UserError(f"One of {', '.join(each.name for each in datasets)} is empty.")
    shapes = [{name: x.shape[1:] for name, x in each.blocks[0].items()} for each in datasets]
    shared = [name for name in shapes[0] if all(name in each for each in shapes)]
    traits = [
        as_json(each.info) | {name: shape[name] for name in shared}
        for each, shape in zip(datasets, shapes, strict=True)
    ]
    for other, its_traits in zip(datasets, traits, strict=True):
        if difference := next(differences(traits[0], its_traits), None):
            raise UserError(f"{other.name} cannot join {datasets[0].name}: {difference}.")

    def read(number: int, index: int) -> Columns:
        whole = datasets[number].blocks[index]
        block = {name: whole[name] for name in shared}
        if los is not None:
            return block | {"los": np.full(row_count(block), los[number])}
        return block

    reads = [
        partial(read, n, at) for n, each in enumerate(datasets) for at in range(len(each.blocks))
    ]
    return Dataset(" + ".join(each.name for each in datasets), datasets[0].info, LazyBlocks(reads))


def read_positions(
    path: Path, variable: str | None = None, finite: bool = True
) -> Float[np.ndarray, "n coordinates"]:
    """Without `finite`, the caller checks them: users without a path may lack a position."""
    if path.is_dir():
        blocks = read_records(path).of_kind(Site).blocks
        values = np.concatenate([block["positions"].copy() for block in blocks])
    elif path.suffix.lower() in READERS:
        positions = positions_within(str(path), open_arrays(path), variable)
        values = np.concatenate([positions.read(users) for users in positions.slabs])
    else:
        from jchgen.importers.position_table import read_position_table  # pandas is slow to import

        values = read_position_table(path)
    return as_positions(f"{path}: positions", values) if finite else values


def _given(flags: FileFlags) -> list[str]:
    return [field.name for field in fields(flags) if getattr(flags, field.name) != field.default]


def _folder(path: Path, flags: FileFlags) -> Dataset[Any]:
    with reading(path, "a dataset"):
        dataset = read_records(path)
    allowed = FOLDER_FLAGS if isinstance(dataset.info, Site) else ()
    if misplaced := [name for name in _given(flags) if name not in allowed]:
        raise UserError(f"{path} is a dataset folder, so {flag(misplaced[0])} does not apply.")
    if not allowed:
        return dataset
    return replace(dataset, info=Metadata({}, UNKNOWN, flags).completing(dataset.info))
