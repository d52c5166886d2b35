import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jchgen import UserError
from jchgen.data.dataset import Dataset, Timing
from jchgen.data.windows import Windows


def numbered(recordings, frames):
    """Each frame holds its own number."""
    csi = np.arange(1, recordings * frames + 1, dtype=np.complex64).reshape(
        recordings, frames, 1, 1
    )
    return Dataset.in_memory("recording", Timing(), {"csi": csi})


@given(st.integers(1, 6), st.integers(100, 300), st.integers(3, 21), st.floats(0, 0.5))
def test_windows_are_contiguous_and_no_frame_is_in_two_parts(recordings, frames, length, holdout):
    windows = Windows(numbered(recordings, frames), length)
    split = windows.split(holdout, None, seed=0)
    parts = [windows.index.load(rows)["csi"].real[..., 0, 0] for rows in vars(split).values()]
    for part in parts:
        assert (np.diff(part) == 1).all()
        assert ((part[:, 0] - 1) // frames == (part[:, -1] - 1) // frames).all()
    sets = [set(part.ravel()) for part in parts]
    assert sum(map(len, sets)) == len(set.union(*sets)) > 0.6 * recordings * frames


def test_windows_with_a_lost_frame_are_left_out():
    dataset = numbered(1, 200)
    dataset.blocks[0]["csi"][0, 100] = 0
    windows = Windows(dataset, 20)
    train = windows.index.load(windows.split(0.0, None, 0).train)["csi"]
    assert len(train) == 37 - 4
    assert train.all()


def test_a_short_recording_is_refused():
    with pytest.raises(UserError, match=r"sequences of 30 frames.*need 40"):
        Windows(numbered(5, 30), 40)
