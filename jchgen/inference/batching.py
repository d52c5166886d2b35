"""Many rows in batches of a few sizes, and keys that do not depend on the batch."""

import operator
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, Shaped

from jchgen.base.devices import on_cpu
from jchgen.base.errors import UserError, out_of_memory
from jchgen.base.threads import CORES, in_threads

# Values in the widest layer of one device's batch: what a CPU's caches hold, or what fills a GPU.
BATCH_VALUES = {"cpu": 2**20, "accelerator": 2**27}
# A device's memory over that layer's values: 4 bytes each, in 8 arrays, for every batch in flight.
BYTES_PER_VALUE = 128
BATCH_SIZE_RATIO = 16
# Starting a batch costs about as much as this share of a full one's rows.
START_COST = 1 / 32
# On an accelerator, these overlap one batch's computing with the others' transfer and copying.
ACCELERATOR_THREADS = 4

Compute = Callable[[int, int], Any]
"""From the first row and the size of a batch, to its arrays. It may reach past the last row."""


def full_batch(values_per_row: int, parameters: int = 0) -> int:
    """The rows that keep all local devices busy, pay for reading the weights, and fit in memory."""
    values = max(BATCH_VALUES["cpu" if on_cpu() else "accelerator"], parameters // 4)
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        values = min(values, limit // BYTES_PER_VALUE)
    return jax.local_device_count() << max((values // values_per_row).bit_length() - 1, 0)


def batch_size(total: int, largest: int) -> int:
    """The cheapest of a few sizes, so that a new count seldom compiles, and pads little."""
    sizes = [largest]
    while sizes[-1] > 1:
        sizes.append(max(sizes[-1] // BATCH_SIZE_RATIO, 1))
    return min(sizes, key=lambda size: -(-total // size) * (size + START_COST * largest))


def in_batches(
    compute: Compute,
    total: int,
    largest: int,
    on_progress: Callable[[int], None] = lambda done: None,
) -> Any:
    """The arrays of `total` rows, on the host. Those of a lone batch are not copied, nor writable.

    One batch keeps only about one core of a CPU busy, so each core takes its own.
    """
    planned = fitting = batch_size(total, largest)
    results, allocating = None, threading.Lock()

    def store(start: int, parts: Any) -> None:
        nonlocal results
        with allocating:
            if results is None:
                results = jax.tree.map(lambda x: np.empty((total, *x.shape[1:]), x.dtype), parts)
        for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(parts), strict=True):
            result[start : start + len(part)] = part

    def fill(start: int) -> int:
        nonlocal results, fitting
        stop = min(start + planned, total)
        while start < stop:
            size = fitting
            try:
                parts = jax.device_get(compute(start, size))
            except Exception as error:
                if size == 1 or not out_of_memory(error):
                    raise
                fitting = min(fitting, size // 2)  # others may be using the device
                continue
            parts = jax.tree.map(operator.itemgetter(slice(stop - start)), parts)
            if size >= total:
                results = parts
            else:
                store(start, parts)
            start += size
        return stop

    starts, threads = range(0, total, planned), CORES if on_cpu() else ACCELERATOR_THREADS
    for done in in_threads(fill, starts, threads) if len(starts) > 1 else [fill(0)]:
        on_progress(done)
    return results


def window(
    rows: Shaped[np.ndarray, "n ..."], start: int, size: int
) -> Shaped[np.ndarray, "size ..."]:
    """A view, unless it reaches past the end. There the last row repeats."""
    if start + size <= len(rows):
        return rows[start : start + size]
    return rows.take(np.arange(start, start + size), axis=0, mode="clip")


def writable(array: np.ndarray) -> np.ndarray:
    return np.require(array, requirements="W")


def draw_key(seed: Array, row: Array, draw: Array) -> PRNGKeyArray:
    """Makes a draw independent of the batch that it is computed in."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), row), draw)


def whole(name: str, value: int, least: int, most: int = 2**32 - 1) -> int:
    if not least <= operator.index(value) <= most:
        raise UserError(f"{name} is {value}, and must be from {least} to {most:,}.")
    return int(value)
