import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jchgen import UserError
from jchgen.data.split import split_by_position


@given(st.integers(0, 1000), st.floats(0, 0.8))
def test_parts_cover_the_usable_rows_and_share_no_position(seed, holdout):
    rng = np.random.default_rng(seed)
    positions = rng.integers(0, 8, (300, 2)) * 0.01 + 5e6
    usable = rng.random(300) < 0.9
    parts = vars(split_by_position(positions, usable, holdout, None, seed)).values()
    assert sorted(np.concatenate(list(parts))) == np.flatnonzero(usable).tolist()
    places = [set(map(tuple, positions[part])) for part in parts]
    assert sum(map(len, places)) == len(set.union(*places))


def test_training_sets_are_nested_and_spread_over_a_sorted_file():
    positions = np.column_stack([np.arange(1000.0), np.zeros(1000)])
    small, large = (split_by_position(positions, np.ones(1000, bool), 0.1, n, 0) for n in (50, 200))
    assert (len(small.train), len(small.validation), len(small.test)) == (50, 50, 50)
    np.testing.assert_array_equal(small.train, large.train[:50])
    np.testing.assert_array_equal(small.test, large.test)
    assert np.ptp(small.train) > 800


def test_more_samples_than_there_are_is_refused():
    with pytest.raises(UserError, match="--train-size 10: only 9"):
        split_by_position(np.arange(20.0).reshape(10, 2), np.ones(10, bool), 0.1, 10, 0)
