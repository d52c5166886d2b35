"""From a dataset's blocks to batches on the device, through Grain.

Python per sample is far too slow for an accelerator, so the unit here is a round: the batches of
`ROUND_STEPS` steps, as arrays [steps, batch, ...]. A round depends only on the seed and its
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
from jchgen.data.dataset import Columns, Dataset, concatenate, require_finite, row_count, take
from jchgen.data.split import Rows

ROUND_STEPS = 100
RESIDENT_BYTES = 2**30
READ_THREADS = 4

Round = dict[str, jax.Array]
Prepare = Callable[[Columns], Columns]


class Index:
    """One pass over a dataset, which checks every value and keeps all but the channels."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        starts, positions, usable = [0], [], []
        checksums = {"channels": 0, "positions": 0}
        for block in _prefetched(grain.MapDataset.source(dataset.blocks), 16):
            for name in checksums:
                require_finite(f"{dataset.name}: {name}", block[name], starts[-1])
                checksums[name] = zlib.crc32(block[name].ravel().data, checksums[name])
            starts.append(starts[-1] + row_count(block))
            positions.append(block["positions"].copy())  # a view would keep the record alive
            usable.append(block["channels"].any(axis=(1, 2)))
        if not starts[-1]:
            raise UserError(f"{dataset.name} holds no channels.")
        self.positions = np.concatenate(positions)
        self.usable = np.concatenate(usable)
        """False for users without a path, whose channels are all zero."""
        self.fingerprint = f"{starts[-1]}-{checksums['channels']:08x}{checksums['positions']:08x}"
        self._starts = np.array(starts)

    def by_block(self, rows: Rows) -> list[tuple[int, Rows]]:
        """Each block that holds some of `rows`, with their places in it, in stored order."""
        rows = np.sort(rows)
        parts = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        return [(at, part - self._starts[at]) for at, part in enumerate(parts) if len(part)]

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
        channel_bytes = 8 * math.prod(index.dataset.site.channel_shape)
        self.resident = len(rows) * channel_bytes <= RESIDENT_BYTES

    def rounds(self, first: int) -> Generator[Round, None, None]:
        return self._resident_rounds(first) if self.resident else self._streamed_rounds(first)

    def _resident_rounds(self, first: int) -> Generator[Round, None, None]:
        pool = jax.device_put(self._prepare(self._index.load(self._rows)))
        numbers = grain.MapDataset.range(first, 2**31)
        for deal in _prefetched(numbers.map(lambda n: self._deal(n, len(self._rows))), 2):
            yield _gather(pool, deal)

    def _streamed_rounds(self, first: int) -> Generator[Round, None, None]:
        parts = self._index.by_block(self._rows)
        blocks_per_round = math.ceil(ROUND_STEPS * self._batch_size * len(parts) / len(self._rows))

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
        wanted = ROUND_STEPS * self._batch_size
        passes, rest = divmod(wanted, pool_size)
        shuffled = [rng.permutation(pool_size) for _ in range(passes)]
        shuffled.append(rng.choice(pool_size, rest, replace=False))
        return np.concatenate(shuffled).astype(np.int32).reshape(ROUND_STEPS, -1)


@jax.jit
def _gather(pool: Round, rows: Integer[jax.Array, "steps batch"]) -> Round:
    return {name: column[rows] for name, column in pool.items()}


def _prefetched(elements: Any, ahead: int) -> Generator[Any, None, None]:
    options = grain.ReadOptions(num_threads=min(READ_THREADS, ahead), prefetch_buffer_size=ahead)
    with closing(iter(elements.to_iter_dataset(options))) as iterator:
        yield from iterator
