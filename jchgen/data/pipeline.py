"""From a dataset's blocks to batches on the device, through Grain.

Python per sample is far too slow for an accelerator, so the unit here is a round: the batches of
up to `ROUND_STEPS` steps, as arrays [steps, batch, ...]. A round depends only on the seed and its
number, so a resumed run needs no iterator state. What every step shares has one step in a round.
"""

import itertools
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import grain
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Integer
from zlib_ng import zlib_ng

from jchgen.base import devices
from jchgen.base.errors import UserError
from jchgen.base.processes import ALONE
from jchgen.data.dataset import (
    Columns,
    Dataset,
    by_block,
    concatenate,
    has_signal,
    require_finite,
    row_count,
    signal_key,
    take,
)
from jchgen.data.split import Rows

ROUND_STEPS = 100
ROUND_BYTES = 2**27
RESIDENT_BYTES = 2**30
READ_THREADS = 4

Round = dict[str, jax.Array]
Prepare = Callable[[Columns], Columns]


class Index:
    """One pass over a dataset, which checks every value and keeps only a few per row."""

    def __init__(
        self, dataset: Dataset[Any], check: Callable[[Columns, int], object] | None = None
    ) -> None:
        """`check` also sees each block, and the number of its first row."""
        self.dataset = dataset
        key = signal_key(dataset.info)
        starts, positions, usable = [0], [], []
        checksums: dict[str, int] = {}
        for block in _prefetched(grain.MapDataset.source(dataset.blocks), 16):
            for name in sorted(block.keys() - {"los", "far"}):
                require_finite(f"{dataset.name}: {name}", block[name], starts[-1])
                checksums[name] = zlib_ng.crc32(block[name].ravel().data, checksums.get(name, 0))
            if check:
                check(block, starts[-1])
            rows = row_count(block)
            starts.append(starts[-1] + rows)
            # A view would keep the whole record alive.
            positions.append(block.get("positions", np.empty((rows, 0))).copy())
            usable.append(has_signal(block))
        if not starts[-1]:
            raise UserError(f"{dataset.name} is empty.")
        self.positions = np.concatenate(positions)
        self.usable = np.concatenate(usable)
        self.row_shape, self.row_bytes = block[key].shape[1:], block[key][0].nbytes
        self.fingerprint = f"{starts[-1]}-" + "".join(f"{crc:08x}" for crc in checksums.values())
        self.starts = np.array(starts)
        """The first row of each block, and then the number of rows."""

    def by_block(self, rows: Rows) -> list[tuple[int, Rows]]:
        return by_block(self.starts, rows)

    def read(self, part: tuple[int, Rows]) -> Columns:
        return take(self.dataset.blocks[part[0]], part[1])

    def load(self, rows: Rows) -> Columns:
        """`rows`, in stored order."""
        parts = self.by_block(rows) or [(0, rows)]
        return concatenate(_prefetched(grain.MapDataset.source(parts).map(self.read), 16))


class Feed:
    """Endless rounds of `rows`. They stay on the device if they fit, and are streamed if not."""

    def __init__(
        self,
        index: Index,
        rows: Rows,
        prepare: Prepare,
        batch_size: int,
        seed: int,
        tables: Columns | None = None,
    ) -> None:
        """Every batch also holds all of `tables`, into which its rows may point."""
        self._index, self._rows, self._prepare, self._tables = index, rows, prepare, tables or {}
        self._batch_size, self._seed = batch_size, seed
        self.resident = len(rows) * index.row_bytes <= RESIDENT_BYTES
        most_steps = max(ROUND_BYTES // (batch_size * index.row_bytes), 1)
        self.steps = max(
            n for n in range(1, ROUND_STEPS + 1) if ROUND_STEPS % n == 0 and n <= most_steps
        )
        """Steps in a round: a divisor of `ROUND_STEPS`."""

    @classmethod
    def of_all(cls, dataset: Dataset[Any], prepare: Prepare, batch_size: int, seed: int) -> "Feed":
        index = Index(dataset)
        return cls(index, np.arange(len(index.usable)), prepare, batch_size, seed)

    def rounds(self, first: int, mesh: Mesh | None = None) -> Generator[Round, None, None]:
        """Each batch is spread over the `mesh`. None: on the first device."""
        mesh = mesh or Mesh(jax.local_devices()[:1], devices.ROWS)
        tables = {name: x[None] for name, x in self._tables.items()}
        tables = devices.from_host(tables, devices.whole_on(mesh))
        make = self._resident_rounds if self.resident else self._streamed_rounds
        with closing(make(first, mesh)) as rounds:
            yield from (batches | tables for batches in rounds)

    def _resident_rounds(self, first: int, mesh: Mesh) -> Generator[Round, None, None]:
        pool = self._prepare(self._index.load(self._rows))
        pool, spread = devices.from_host(pool, devices.whole_on(mesh)), _by_batch_row(mesh)
        deal = partial(self._deal, pool_size=len(self._rows), batch_size=self._batch_size)
        for rows in _prefetched(grain.MapDataset.range(first, 2**31).map(deal), 2):
            yield _gather(pool, devices.from_host(rows, spread), spread)

    def _streamed_rounds(self, first: int, mesh: Mesh) -> Generator[Round, None, None]:
        """Each process reads only its own share of the blocks, and fills its part of a batch."""
        processes = devices.processes() if mesh.is_multi_process else ALONE
        parts, batch_size = self._index.by_block(self._rows), self._batch_size // processes.size
        blocks_per_round = math.ceil(self.steps * batch_size * len(parts) / len(self._rows))

        def assemble(number: int, chosen: Sequence[tuple[int, Rows]]) -> Round:
            pool = concatenate(self._prepare(self._index.read(part)) for part in chosen)
            dealt = take(pool, self._deal(number, row_count(pool), batch_size))
            return jax.make_array_from_process_local_data(_by_batch_row(mesh), dealt)

        rounds = (
            processes.share(grain.MapDataset.source(parts))
            .shuffle(self._seed)
            .repeat()
            .batch(blocks_per_round, drop_remainder=True, batch_fn=list)
            .map_with_index(assemble)
        )
        return _prefetched(rounds[first:], READ_THREADS)

    def _deal(
        self, number: int, pool_size: int, batch_size: int
    ) -> Integer[np.ndarray, "steps batch"]:
        """A round's rows, as whole shuffled passes over the pool."""
        rng = np.random.default_rng((self._seed, number))
        passes, rest = divmod(self.steps * batch_size, pool_size)
        shuffled = [rng.permutation(pool_size) for _ in range(passes)]
        shuffled.append(rng.choice(pool_size, rest, replace=False))
        return np.concatenate(shuffled).astype(np.int32).reshape(self.steps, -1)


@dataclass(frozen=True)
class NoFeed:
    """For an objective that makes its own data. A batch holds only the number of each `row`."""

    batch_size: int
    steps = ROUND_STEPS

    def rounds(self, first: int, mesh: Mesh) -> Generator[Round, None, None]:
        rows = np.arange(self.batch_size, dtype=np.int32)[None]
        yield from itertools.repeat(devices.from_host({"row": rows}, _by_batch_row(mesh)))


def _by_batch_row(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(None, devices.ROWS))


@partial(jax.jit, static_argnums=2)
def _gather(pool: Round, rows: Integer[jax.Array, "steps batch"], spread: NamedSharding) -> Round:
    return jax.lax.with_sharding_constraint({name: x[rows] for name, x in pool.items()}, spread)


def _prefetched(elements: Any, ahead: int) -> Generator[Any, None, None]:
    options = grain.ReadOptions(num_threads=min(READ_THREADS, ahead), prefetch_buffer_size=ahead)
    with closing(iter(elements.to_iter_dataset(options))) as iterator:
        yield from iterator
