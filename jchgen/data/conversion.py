"""Write a dataset in another form, a slab at a time."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from jchgen.base.console import progress
from jchgen.base.errors import UserError
from jchgen.base.settings import as_json
from jchgen.data.dataset import (
    SHARD_BYTES,
    Columns,
    Dataset,
    Recipe,
    concatenate,
    has_signal,
    row_bytes,
    row_count,
    take,
    with_draws_axis,
)
from jchgen.data.outputs import Output
from jchgen.radio.antenna_order import to_order
from jchgen.radio.panels import OUR_ORDER, Site


@dataclass(frozen=True)
class Converted:
    rows: int
    without_path: int


def _placed(block: Columns) -> Bool[np.ndarray, " n"]:
    """A user of zeros marks an outage, unless it had no position and so stands at the origin."""
    return has_signal(block) | block["positions"].any(axis=1)


def convert(dataset: Dataset[Any], out: Output, antenna_order: str | None = None) -> Converted:
    """A first pass checks and counts every row, so that a bad file leaves nothing behind."""
    info, blocks, draws = dataset.info, dataset.blocks, dataset.draws
    order = out.antenna_order(antenna_order, OUR_ORDER)
    if antenna_order:
        if not isinstance(info, Site):
            raise UserError(f"--out-order is for a site, and {dataset.name} holds CSI sequences.")
        info = replace(info, antenna_order=order)

    def kept(block: Columns) -> Columns:
        # Where each user has as many draws, none can be left out.
        if not isinstance(info, Site) or draws or (reached := _placed(block)).all():
            return block
        return take(block, reached)

    with progress("converting", 2 * len(blocks)) as bar:
        rows = dropped = checksum = 0
        heard = not isinstance(info, Site)
        shards: list[list[int]] = []
        filled = SHARD_BYTES
        for number, whole in enumerate(blocks):
            block, heard = kept(whole), heard or bool(has_signal(whole).any())
            for column in block.values():
                checksum = zlib.crc32(np.ascontiguousarray(column).data, checksum)
            if filled >= SHARD_BYTES and not rows % (draws or 1):
                shards.append([])
                filled = 0
            rows, dropped = rows + row_count(block), dropped + row_count(whole) - row_count(block)
            shards[-1].append(number)
            filled += row_count(block) * row_bytes(block)
            bar.reach(number + 1)
        if not (rows and heard):
            raise UserError(f"{dataset.name} has no user with a path: all its channels are zeros.")

        def make_shard(shard: int) -> Columns:
            columns = concatenate(kept(blocks[number]) for number in shards[shard])
            if isinstance(info, Site):
                columns["channels"] = to_order(info, columns["channels"], order)
            bar.reach(len(blocks) + shards[shard][-1] + 1)
            return with_draws_axis(columns, draws)

        # The file's name is private, and its content says more.
        provenance = {
            "command": "convert",
            "info": as_json(info),
            "content_hash": f"{rows}-{len(blocks)}-{checksum:08x}",
            "dropped_without_path": dropped,
        } | ({"settings": {"draws": draws}} if draws else {})
        recipe = Recipe(info, provenance, len(shards), make_shard)
        out.write(recipe, rows // (draws or 1), row_bytes(block) * (draws or 1), order)
    return Converted(rows, dropped)
