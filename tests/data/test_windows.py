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


def test_a_model_that_takes_zeros_needs_four_frames_of_history_and_one_to_forecast():
    dataset = numbered(5, 10)
    csi = dataset.blocks[0]["csi"]
    csi[1, :2] = csi[2, 1:4] = csi[3, 6:9] = csi[4, 6:] = 0
    assert Windows(dataset, 10, history=6).usable.tolist() == [True, True, False, True, False]
    assert Windows(dataset, 10).usable.tolist() == [True, False, False, False, False]


def test_lost_frames_neither_hide_nor_feign_a_seen_window():
    csi = np.random.default_rng(0).normal(size=(2, 12, 2, 8)).astype("f4").view("c8")
    csi[:, 1::3] = csi[:, 2::3] = 0
    windows = Windows(Dataset.in_memory("gaps", Timing(), {"csi": csi}), 12, history=10)
    assert windows.known_pairs(windows.sketches(np.array([0]))).any(1).tolist() == [True, False]


def test_windows_keep_their_times():
    csi = numbered(2, 50).blocks[0]["csi"]
    times_s = 1.7e9 + 1e-3 * csi.real[..., 0, 0].astype(float)
    windows = Windows(Dataset.in_memory("timed", Timing(), {"csi": csi, "times_s": times_s}), 8)
    loaded = windows.index.load(np.arange(44))
    frames = loaded["csi"].real[..., 0, 0].astype(float)
    np.testing.assert_array_equal(loaded["times_s"], 1.7e9 + 1e-3 * frames)
    assert windows.fingerprint == Windows(numbered(2, 50), 8).fingerprint


def test_a_short_recording_is_refused():
    with pytest.raises(UserError, match=r"sequences of 30 frames.*need 40"):
        Windows(numbered(5, 30), 40)
