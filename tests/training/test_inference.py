import itertools

import jax
import numpy as np
import pytest

from jchgen.base.threads import in_threads
from jchgen.training.inference import in_batches


def device_with_room_for(rows):
    def compute(numbers):
        if len(numbers) > rows:
            raise jax.errors.JaxRuntimeError(
                "RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes."
            )
        return 2 * numbers

    return compute


def test_batches_shrink_until_they_fit():
    done = []
    doubled = in_batches(device_with_room_for(20), 1000, 256, done.append)
    np.testing.assert_array_equal(doubled, 2 * np.arange(1000))
    assert done == [*range(16, 1000, 16), 1000]
    with pytest.raises(RuntimeError, match="Out of memory"):
        in_batches(device_with_room_for(0), 1000, 256)


@pytest.mark.parametrize("largest", [1, 2, 3, 4096])
def test_one_row_is_not_padded(largest):
    assert in_batches(lambda numbers: np.full(len(numbers), len(numbers)), 1, largest) == [1]


def test_threads_keep_the_order_and_take_few_items_ahead():
    items = itertools.count()
    assert list(itertools.islice(in_threads(abs, items, 3), 50)) == list(range(50))
    assert next(items) <= 54
