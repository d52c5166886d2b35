"""What a file may say of its sequences' link."""

import numpy as np
import pytest
from scipy.io import savemat

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Timing
from jchgen.data.summary import summarise
from jchgen.radio.panels import Panel

CSI = np.random.default_rng(0).normal(size=(3, 6, 8, 8)).astype("f4").view("c8")
CSI[1, 2] = CSI[:, :, :, 1] = 0
TIMES_S = 1.7e9 + np.random.default_rng(1).uniform(1e-3, 2e-3, (3, 6)).cumsum(axis=1)
FLAGS = {
    "bs_panel": (2, 2),
    "bs_polarisations": 2,
    "bs_spacing": (0.8, 0.5),
    "subcarriers_hz": np.array([-3e5, 0, 1e5, 3e5]),
}
KEYS = {"csi": CSI, "times_s": TIMES_S, "recorded": True, "past": 4, **FLAGS}
LINK = Timing(None, Panel(2, 2, 2, (0.8, 0.5)), (-3e5, 0, 1e5, 3e5))


@pytest.mark.parametrize("out", ["copy.npz", "copy.mat", "folder"])
def test_the_keys_pass_through_every_container(tmp_path, out):
    savemat(tmp_path / "given.mat", KEYS)
    jchgen.save(jchgen.read(tmp_path / "given.mat"), tmp_path / out)
    dataset = jchgen.read(tmp_path / out)
    assert vars(dataset.info) == vars(LINK) | {"recorded": True, "past": 4}
    assert not dataset.unread
    np.testing.assert_array_equal(dataset.arrays()["csi"], CSI)
    np.testing.assert_array_equal(dataset.arrays()["times_s"], TIMES_S)


def test_a_spacing_without_a_panel_is_not_ignored():
    with pytest.raises(UserError, match="need --bs-panel"):
        jchgen.from_arrays(CSI, bs_spacing=(1, 1))


def test_flags_say_the_same_and_inspect_shows_it(tmp_path):
    np.save(tmp_path / "bare.npy", CSI)
    assert jchgen.read(tmp_path / "bare.npy", **FLAGS).info == LINK
    dataset = jchgen.from_arrays(CSI, times_s=np.arange(6) ** 2, **FLAGS)
    assert dataset.info == LINK
    expected = {
        "Panel": "2×2, dual-polarised, spaced (0.8, 0.5)",
        "Subcarriers": "-0.3 to 0.3 MHz, uneven",
        "Between frames": "1 to 9 s",
        "With a frame of zeros": "1",
        "Not measured": "29.2% of the values",
    }
    assert summarise(dataset).facts.items() >= expected.items()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"bs_polarisations": 1}, "8 BS antennas.*--bs-polarisations 2"),
        ({"antenna_order": "quadriga"}, "in the order quadriga"),
        ({"subcarriers_hz": np.arange(8)}, "8 values.*4 subcarriers.*--axes"),
        ({"subcarriers_hz": np.fft.fftfreq(4)}, "ascend"),
        ({"times_s": TIMES_S.T}, r"a time for each frame: \(3, 6\)"),
        ({"times_s": TIMES_S[:, ::-1]}, "goes back in row 0, at frame 1"),
        ({"times_s": TIMES_S.astype("f4")}, "too coarse.*float32"),
        ({"csi": np.where(CSI[2, 3, 5, 0] == CSI, np.nan, CSI)}, "NaN.*row 2, at frame 3.*zeros"),
    ],
)
def test_a_bad_key_is_named(tmp_path, keys, cause):
    np.savez(tmp_path / "bad.npz", **KEYS | keys)
    with pytest.raises(UserError, match=cause):
        jchgen.read(tmp_path / "bad.npz")
