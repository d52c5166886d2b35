import itertools
from unittest import mock

import jax
import numpy as np
import pytest

from jchgen import UserError
from jchgen.base.errors import out_of_memory
from jchgen.base.threads import in_threads
from jchgen.inference.batching import batch_size, in_batches, window

FULL_MEMORIES = [
    jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes."),
    ValueError("RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 9G."),
    jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate request for 9GiB"),
    jax.errors.JaxRuntimeError("INTERNAL: Failed to instantiate: CUDA_ERROR_OUT_OF_MEMORY"),
    jax.errors.JaxRuntimeError("INTERNAL: CUBLAS_STATUS_ALLOC_FAILED"),
    MemoryError(),
]


def device_with_room_for(rows, error=FULL_MEMORIES[0], from_row=0):
    def compute(start, size):
        if size > rows and start >= from_row:
            raise error
        return 2 * np.arange(start, start + size)

    return compute


@pytest.mark.parametrize("error", FULL_MEMORIES, ids=str)
@pytest.mark.parametrize("from_row", [0, 512], ids=["at once", "midway"])
def test_batches_shrink_until_they_fit(error, from_row):
    done = []
    doubled = in_batches(device_with_room_for(20, error, from_row), 1000, 256, done.append)
    np.testing.assert_array_equal(doubled, 2 * np.arange(1000))
    assert done == [256, 512, 768, 1000]
    with pytest.raises(type(error)):
        in_batches(device_with_room_for(0, error, from_row), 1000, 256)


@pytest.mark.parametrize("error", FULL_MEMORIES, ids=str)
def test_the_command_names_a_full_memory(refusal, monkeypatch, error):
    monkeypatch.setattr("jchgen.cli.sample.run", mock.Mock(side_effect=error))
    assert "jchgen: out of memory" in refusal("sample")


def test_other_errors_are_not_a_full_memory():
    assert not out_of_memory(ValueError("RESOURCE_EXHAUSTED: No space left on device"))
    assert not out_of_memory(UserError("out of memory.npz: no such file"))


def test_a_lone_batch_that_shrinks_is_still_whole():
    np.testing.assert_array_equal(in_batches(device_with_room_for(70), 250, 256), range(0, 500, 2))


def test_a_lone_batch_is_not_copied():
    made = np.arange(256)
    assert np.shares_memory(in_batches(lambda *_: made, 256, 256), made)


@pytest.mark.parametrize("total", [65_536, 65_537, 200_000, 262_145, 1_000_000])
def test_large_counts_are_padded_little(total):
    size = batch_size(total, 2**18)
    assert size >= 2**14
    assert -(-total // size) * size <= 1.35 * total


def test_a_window_is_a_view_until_it_passes_the_end():
    rows = np.arange(5)
    assert np.shares_memory(window(rows, 1, 4), rows)
    assert window(rows, 3, 4).tolist() == [3, 4, 4, 4]


@pytest.mark.parametrize("largest", [1, 2, 3, 4096])
def test_one_row_is_not_padded(largest):
    assert in_batches(lambda _, size: np.full(size, size), 1, largest) == [1]


def test_threads_keep_the_order_and_take_few_items_ahead():
    items = itertools.count()
    assert list(itertools.islice(in_threads(abs, items, 3), 50)) == list(range(50))
    assert next(items) <= 54
