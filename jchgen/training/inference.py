"""What every trained model needs to run on many rows: batches, keys, and an identity."""

import hashlib
import operator
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Integer, PRNGKeyArray

from jchgen.base.errors import UserError
from jchgen.training.config import on_cpu

# Values in the widest layer of a full batch: what a CPU's caches hold, or what fills a GPU.
BATCH_VALUES = {"cpu": 2**20, "accelerator": 2**27}
BATCH_SIZE_RATIO = 16
BATCHES_IN_FLIGHT = 2
TIMED_CALLS = 9
TIMED_SECONDS = 0.5


def full_batch(values_per_row: int) -> int:
    rows = BATCH_VALUES["cpu" if on_cpu() else "accelerator"] // values_per_row
    return 1 << max(rows.bit_length() - 1, 0)


def in_batches(
    compute: Callable[[Integer[np.ndarray, " batch"]], Any],
    total: int,
    largest: int,
    on_progress: Callable[[int], None] = lambda done: None,
) -> Any:
    """The arrays that `compute` gives for row numbers below `total`, gathered on the host.

    Batches come in a few sizes only, so a new count seldom compiles anything, and pads little.
    """
    size = largest
    while size > 1 and total <= size // 4:
        size = max(size // BATCH_SIZE_RATIO, 1)
    results = None
    in_flight: deque[tuple[int, Any]] = deque()
    for start in range(0, total, size):
        batch = compute(np.minimum(np.arange(start, start + size), total - 1))
        if results is None:
            results = jax.tree.map(lambda x: np.empty((total, *x.shape[1:]), x.dtype), batch)
        in_flight.append((start, jax.copy_to_host_async(batch)))
        while len(in_flight) > (BATCHES_IN_FLIGHT if start + size < total else 0):
            at, batch = in_flight.popleft()
            for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(batch), strict=True):
                result[at : at + size] = np.asarray(part)[: total - at]
            on_progress(min(at + size, total))
    return results


def draw_key(seed: Array, row: Array, draw: Array) -> PRNGKeyArray:
    """Makes a draw independent of the batch that it is computed in."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), row), draw)


def fingerprint(arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def whole(name: str, value: int, least: int, most: int = 2**32 - 1) -> int:
    if not least <= operator.index(value) <= most:
        raise UserError(f"{name} is {value}, and must be from {least} to {most:,}.")
    return int(value)


def latency_ms(call: Callable[[], Any]) -> float:
    """The median time of a few calls that return NumPy arrays, after one that compiles."""
    call()
    seconds: list[float] = []
    while len(seconds) < TIMED_CALLS and sum(seconds) < TIMED_SECONDS:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1e3 * float(np.median(seconds))


def variants(run: Path, steps: Sequence[int]) -> list[tuple[str, int | None]]:
    """The name and the step count of each way in which a run is to be scored."""
    if len(steps) > 1:
        return [(f"{run}, {count} steps", count) for count in steps]
    return [(str(run), steps[0] if steps else None)]
