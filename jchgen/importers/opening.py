"""From a path on the command line to a dataset or to positions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jchgen.base import files
from jchgen.base.console import note
from jchgen.base.errors import UserError, reading
from jchgen.base.settings import as_json, checked, differences, flag
from jchgen.data import built_in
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
from jchgen.data.geography import between_maps, in_metres, on_map, to_metres
from jchgen.data.narrowband import at_subcarrier
from jchgen.data.npz import is_signed
from jchgen.data.readers.stored_array import MAX_WHOLE_BYTES, StoredArray
from jchgen.data.records import read_records
from jchgen.importers.degrees import IN_METRES
from jchgen.importers.flags import SEVERAL, FileFlags
from jchgen.importers.formats import UNKNOWN
from jchgen.importers.importer import import_arrays, positions_within
from jchgen.importers.metadata import Metadata
from jchgen.importers.positions import Positions, from_array
from jchgen.radio.panels import Site

NO_FLAGS = FileFlags()
FOLDER_FLAGS = (*SEVERAL, *SEVERAL.values(), "carrier_hz", "subcarrier")


def open_dataset(path: Path, flags: FileFlags = NO_FLAGS, kind: type | None = None) -> Dataset[Any]:
    """For reading in any order: a folder stays on disk, and a file is taken into memory."""
    dataset = stream_dataset(path, flags, kind)
    return dataset if path.is_dir() else loaded(dataset)


def open_if_given(path: Path | None, flags: FileFlags, kind: type | None) -> Dataset[Any] | None:
    if path is None and (given := flags.given):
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
    if stored := _stored(path):
        return _completed(stored, flags)
    arrays, positions = open_arrays(path), None
    if flags.positions is not None:
        positions = _open_positions(flags.positions, flags.positions_variable)
    if flags == NO_FLAGS and _is_ours(path):
        flags = FileFlags(as_given=True)
    return import_arrays(str(path), arrays, flags, positions, kind)


def dataset_of_arrays(
    channels: Any, positions: Any, los: Any, times_s: Any, flags: FileFlags
) -> Dataset[Any]:
    where, of_site = Path("from_arrays"), positions is not None
    given = {"channels" if of_site else "csi": channels, "positions": positions, "los": los}
    given["times_s"] = times_s
    arrays = {
        name: StoredArray.of(where, name, np.array(values))  # a copy, which cannot change later
        for name, values in given.items()
        if values is not None
    }
    wideband = bool(flags.subcarriers_hz or flags.subcarrier_spacing_hz)
    axes: Any = ("user", "ue", "bs", "subcarrier")[: 3 + wideband]
    if of_site and not (flags.axes or flags.format) and len(arrays["channels"].shape) == len(axes):
        flags = replace(flags, axes=axes)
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


def merged(datasets: Sequence[Dataset[Any]], los: Sequence[bool | None] = ()) -> Dataset[Any]:
    """One after the other. `los` labels all users of each; a None drops their labels."""
    first = datasets[0]
    if len(datasets) == 1 and not los:
        return first
    if not all(len(each.blocks) for each in datasets):
        raise UserError(f"One of {', '.join(each.name for each in datasets)} is empty.")
    datasets = [on_map(each, getattr(first.info, "projection", None)) for each in datasets]
    shapes = [{name: x.shape[1:] for name, x in each.blocks[0].items()} for each in datasets]
    traits = [
        as_json(each.info) | {name: shape for name, shape in its.items() if shape}
        for each, its in zip(datasets, shapes, strict=True)
    ]
    for other, its_traits, its in zip(datasets, traits, shapes, strict=True):
        if difference := next(differences(traits[0], its_traits), None):
            raise UserError(f"{other.name} cannot join {first.name}: {difference}.")
        if not los and ("los" in its) != ("los" in shapes[0]):
            has, lacks = (other, first) if "los" in its else (first, other)
            raise UserError(
                f"{has.name} has the labels `los`, and {lacks.name} has none. Add them to it, or "
                "give --drop-los."
            )
    draws = {each.draws for each in datasets}
    if len(draws) > 1:
        note("The files differ in their number of draws, so each draw becomes a row.")

    def read(number: int, index: int) -> Columns:
        block = dict(datasets[number].blocks[index])
        if any("far" in each for each in shapes):  # only generated channels can be far
            block.setdefault("far", np.zeros(row_count(block), bool))
        if los:
            block.pop("los", None)
        if los and los[number] is not None:
            block["los"] = np.full(row_count(block), los[number])
        return block

    reads = [
        partial(read, n, at) for n, each in enumerate(datasets) for at in range(len(each.blocks))
    ]
    return Dataset(
        " + ".join(each.name for each in datasets),
        first.info,
        LazyBlocks(reads),
        first.draws if len(draws) == 1 else None,
        tuple(dict.fromkeys(name for each in datasets for name in each.unread)),
    )


def read_positions(
    path: Path, variable: str | None = None, projection: str | None = None
) -> Float[np.ndarray, "n coordinates"]:
    """Metres, from a table, an array file or a dataset folder. A table's columns are announced.

    Latitude and longitude need the `projection` of a map to put them on.
    """
    positions = _open_positions(path, variable)
    values = as_positions(f"{path}: positions", positions.whole())
    if positions.projection and projection:
        return between_maps(positions.projection, projection, values)
    if projection and positions.in_degrees:
        return to_metres(projection, values)
    if projection and not positions.in_metres:
        return in_metres(projection, values)
    if positions.in_degrees or positions.seem_degrees():
        raise UserError(
            f"{path} seems to hold latitude and longitude, and only a run that learned from such "
            f"positions has a map for them. {IN_METRES} If these are metres, give "
            "them as a table with the headings x (m) and y (m)."
        )
    return values


def _open_positions(path: Path, variable: str | None) -> Positions:
    if stored := _stored(path):
        dataset = stored.of_kind(Site)
        rows = dataset.column("positions")
        array = StoredArray.of(path, "positions", rows[:: dataset.draws])
        return replace(from_array(array), in_metres=True, projection=dataset.info.projection)
    if path.suffix.lower() in READERS.keys() - {".dat"}:  # which is then a table
        positions = positions_within(str(path), arrays := open_arrays(path), variable)
        projection = (
            None if positions.in_degrees else Metadata(arrays, UNKNOWN, NO_FLAGS).projection
        )
        return replace(positions, in_metres=_is_ours(path), projection=projection)
    from jchgen.importers.position_table import read_position_table  # pandas is slow to import

    values, unit = read_position_table(path, variable)
    positions = from_array(StoredArray.of(path, "positions", values))
    return replace(positions, in_metres=unit == "m", in_degrees=unit == "deg")


def _is_ours(path: Path) -> bool:
    """What jchgen wrote is not doubted. Earlier releases did not sign the files of a run."""
    return is_signed(path) or files.stored_kind(path) is not None


def _stored(path: Path) -> Dataset[Any] | None:
    """A dataset folder; or the built-in site, unless something else has its name."""
    if str(path) == built_in.NAME and not path.exists():
        return built_in.wideband_site()
    if not path.is_dir():
        return None
    with reading(path, "a dataset"):
        return read_records(path)


def _completed(dataset: Dataset[Any], flags: FileFlags) -> Dataset[Any]:
    allowed = FOLDER_FLAGS if isinstance(dataset.info, Site) else ()
    if misplaced := [name for name in flags.given if name not in (*allowed, "as_given")]:
        raise UserError(
            f"{dataset.name} is a dataset folder, so {flag(misplaced[0])} does not apply."
        )
    if not allowed:
        return dataset
    site = Metadata({}, UNKNOWN, flags).completing(dataset.info)
    dataset = replace(dataset, info=site.moving_bs(partial(in_metres, site.projection)))
    return dataset if flags.subcarrier is None else at_subcarrier(dataset, flags.subcarrier)
