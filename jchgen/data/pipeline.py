"""From a dataset's blocks to batches on the device, through Grain.

Python per sample is far too slow for an accelerator, so the unit here is a round: the batches of
up to `ROUND_STEPS` steps, as arrays [steps, batch, ...]. A round depends only on the seed and its
number, so a resumed run needs no iterator state.
"""

import math
import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import grain
import jax
import numpy as np
from jaxtyping import Integer

from jchgen.base.errors import UserError
from jchgen.data.dataset import (
    Columns,
    Dataset,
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

    def __init__(self, dataset: Dataset[Any]) -> None:
        self.dataset = dataset
        key = signal_key(dataset.info)
        starts, positions, usable = [0], [], []
        checksums: dict[str, int] = {}
        for block in _prefetched(grain.MapDataset.source(dataset.blocks), 16):
            for name in sorted(block.keys() - {"los", "far"}):
                require_finite(f"{dataset.name}: {name}", block[name], starts[-1])
                checksums[name] = zlib.crc32(block[name].ravel().data, checksums.get(name, 0))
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
        """Each block that holds some of `rows`, with their places in it, in stored order."""
        rows = np.sort(rows)
        parts = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        return [(at, part - self.starts[at]) for at, part in enumerate(parts) if len(part)]

    def read(self, part: tuple[int, Rows]) -> Columns:
        return take(self.dataset.blocks[part[0]], part[1])

    def load(self, rows: Rows) -> Columns:
        """`rows`, in stored order."""
        parts = self.by_block(rows) or [(0, rows)]
        return concatenate(_prefetched(grain.MapDataset.source(parts).map(self.read), 16))


class Feed:
    """Endless rounds of `rows`. They stay on the device if they fit, and are streamed if not."""

    def __init__(
        self, index: Index, rows: Rows, prepare: Prepare, batch_size: int, seed: int
    ) -> None:
        self._index, self._rows, self._prepare = index, rows, prepare
        self._batch_size, self._seed = batch_size, seed
        self.resident = len(rows) * index.row_bytes <= RESIDENT_BYTES
        most_steps = max(ROUND_BYTES // (batch_size * index.row_bytes), 1)
        self.steps = max(
            n for n in range(1, ROUND_STEPS + 1) if ROUND_STEPS % n == 0 and n <= most_steps
        )
        """Steps in a round: a divisor of `ROUND_STEPS`."""

    def rounds(self, first: int) -> Generator[Round, None, None]:
        return self._resident_rounds(first) if self.resident else self._streamed_rounds(first)

    def _resident_rounds(self, first: int) -> Generator[Round, None, None]:
        pool = jax.device_put(self._prepare(self._index.load(self._rows)))
        numbers = grain.MapDataset.range(first, 2**31)
        for deal in _prefetched(numbers.map(lambda n: self._deal(n, len(self._rows))), 2):
            yield _gather(pool, deal)

    def _streamed_rounds(self, first: int) -> Generator[Round, None, None]:
        parts = self._index.by_block(self._rows)
        blocks_per_round = math.ceil(self.steps * self._batch_size * len(parts) / len(self._rows))

        def assemble(number: int, chosen: Sequence[tuple[int, Rows]]) -> Round:
            pool = concatenate(self._prepare(self._index.read(part)) for part in chosen)
            return jax.device_put(take(pool, self._deal(number, row_count(pool))))

        rounds = (
            grain.MapDataset.source(parts)
            .shuffle(self._seed)
            .repeat()
            .batch(blocks_per_round, drop_remainder=True, batch_fn=list)
            .map_with_index(assemble)
        )
        return _prefetched(rounds[first:], READ_THREADS)

    def _deal(self, number: int, pool_size: int) -> Integer[np.ndarray, "steps batch"]:
        """A round's rows, as whole shuffled passes over the pool."""
        rng = np.random.default_rng((self._seed, number))
        wanted = self.steps * self._batch_size
        passes, rest = divmod(wanted, pool_size)
        shuffled = [rng.permutation(pool_size) for _ in range(passes)]
        shuffled.append(rng.choice(pool_size, rest, replace=False))
        return np.concatenate(shuffled).astype(np.int32).reshape(self.steps, -1)


class NoFeed:
    """For an objective that makes its own data."""

    steps = ROUND_STEPS

    def rounds(self, first: int) -> Generator[Round, None, None]:
        while True:
            yield {}


@jax.jit
def _gather(pool: Round, rows: Integer[jax.Array, "steps batch"]) -> Round:
    return {name: column[rows] for name, column in pool.items()}


def _prefetched(elements: Any, ahead: int) -> Generator[Any, None, None]:
    options = grain.ReadOptions(num_threads=min(READ_THREADS, ahead), prefetch_buffer_size=ahead)
    with closing(iter(elements.to_iter_dataset(options))) as iterator:
        yield from iterator
