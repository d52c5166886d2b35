"""What every trained model needs to run on many rows: batches and keys."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Integer, PRNGKeyArray

from jchgen.base.devices import on_cpu
from jchgen.base.errors import UserError, out_of_memory
from jchgen.base.threads import CORES, in_threads

# Values in the widest layer of one device's batch: what a CPU's caches hold, or what fills a GPU.
BATCH_VALUES = {"cpu": 2**20, "accelerator": 2**27}
# A device's memory over that layer's values: 4 bytes each, in 8 arrays, for every batch in flight.
BYTES_PER_VALUE = 128
BATCH_SIZE_RATIO = 16
# On an accelerator, these overlap one batch's computing with the others' transfer and copying.
ACCELERATOR_THREADS = 4


def full_batch(values_per_row: int) -> int:
    """The rows that keep all local devices busy, and fit their memory."""
    values = BATCH_VALUES["cpu" if on_cpu() else "accelerator"]
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        values = min(values, limit // BYTES_PER_VALUE)
    return jax.local_device_count() << max((values // values_per_row).bit_length() - 1, 0)


def in_batches(
    compute: Callable[[Integer[np.ndarray, " batch"]], Any],
    total: int,
    largest: int,
    on_progress: Callable[[int], None] = lambda done: None,
) -> Any:
    """The arrays that `compute` gives for row numbers below `total`, gathered on the host.

    Batches come in a few sizes only, so a new count seldom compiles anything, and pads little.
    One batch keeps only about one core of a CPU busy, so each core takes its own.
    """
    size = largest
    while size > 1 and total <= max(size // 4, 1):
        size = max(size // BATCH_SIZE_RATIO, 1)

    def batch(start: int) -> Any:
        return jax.device_get(compute(np.minimum(np.arange(start, start + size), total - 1)))

    def store(start: int, parts: Any) -> int:
        for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(parts), strict=True):
            result[start : start + size] = part[: total - start]
        return min(start + size, total)

    first = None
    while first is None:
        try:
            first = batch(0)
        except Exception as error:
            if size == 1 or not out_of_memory(error):
                raise
            size //= 2  # others may be using the device
    results = jax.tree.map(lambda x: np.empty((total, *x.shape[1:]), x.dtype), first)
    on_progress(store(0, first))
    threads = CORES if on_cpu() else ACCELERATOR_THREADS
    for done in in_threads(lambda at: store(at, batch(at)), range(size, total, size), threads):
        on_progress(done)
    return results


def draw_key(seed: Array, row: Array, draw: Array) -> PRNGKeyArray:
    """Makes a draw independent of the batch that it is computed in."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), row), draw)


def whole(name: str, value: int, least: int, most: int = 2**32 - 1) -> int:
    if not least <= operator.index(value) <= most:
        raise UserError(f"{name} is {value}, and must be from {least} to {most:,}.")
    return int(value)
