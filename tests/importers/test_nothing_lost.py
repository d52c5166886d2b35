"""Antenna orders, labels and draws survive reading, joining and saving."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import jchgen
from jchgen.data import arrays
from jchgen.data.readers.stored_array import StoredArray
from jchgen.importers.opening import read_positions

PANELS = {"bs_panel": (4, 8), "ue_panel": (2, 2)}


@pytest.fixture
def city(tools):
    waves = tools.waves("deepmimo")
    return jchgen.from_arrays(waves, tools.positions, antenna_order="deepmimo", **PANELS)


@pytest.mark.parametrize("name", ["ours.npz", "ours.mat", "ours"])
@pytest.mark.parametrize("tool", ["sionna", "deepmimo"])
def test_an_order_that_contradicts_our_file_is_refused(tools, refusal, tool, name):
    # Square panels, whose values cannot show the order.
    flags = {"bs_panel": (4, 4), "ue_panel": (2, 2), "antenna_order": tool}
    jchgen.save(jchgen.from_arrays(tools.waves(tool, (4, 4)), tools.positions, **flags), name)
    command = ["convert", name, "--antenna-order", "deepmimo", "--out", "out"]
    assert "--antenna-order" in refusal(*command)
    if name != "ours":
        same = jchgen.read(name, antenna_order="down,right").arrays()["channels"]
        np.testing.assert_allclose(same, jchgen.read(name).arrays("sionna")["channels"])


def test_a_converted_file_of_an_earlier_release_keeps_its_order(city, refusal):
    columns = {key: city.arrays("sionna")[key] for key in ("channels", "positions")}
    np.savez("ours.npz", **columns, **PANELS, user_antenna_order="deepmimo")
    command = ["convert", "ours.npz", "--antenna-order", "deepmimo", "--out", "out"]
    assert "in the order sionna. Drop the flag" in refusal(*command)


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
@pytest.mark.parametrize("order", [None, "sionna", "quadriga"])
def test_saved_arrays_read_back_unscrambled(city, tmp_path, suffix, order):
    path, content = tmp_path / f"saved{suffix}", city.arrays(order) | PANELS
    if suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(content)
    elif suffix == ".mat":
        savemat(path, content)
    else:
        np.savez(path, **content)
    for again in (jchgen.read(path), jchgen.from_arrays(**content)):
        np.testing.assert_array_equal(*(x.arrays("sionna")["channels"] for x in (again, city)))


def test_joining_loses_no_label_unasked(city, jchgen_command, refusal):
    marks = np.arange(40) % 2 == 0
    np.savez("plain.npz", **city.arrays(), **PANELS)
    np.savez("marked.npz", **city.arrays(), **PANELS, los=marks, far=marks)
    for files in (["plain.npz", "marked.npz"], ["marked.npz", "plain.npz"]):
        message = refusal("convert", *files, "--out", "both")
        assert "marked.npz has the labels `los`, and plain.npz has none" in message
    jchgen_command("convert", "plain.npz", "marked.npz", "--drop-los", "--out", "both")
    both = jchgen.read("both").arrays()
    assert "los" not in both
    assert both["far"].tolist() == [False] * 40 + marks.tolist()


@pytest.mark.parametrize("draws", [1, 7])
@pytest.mark.parametrize("key", ["channels", "csi"])
def test_draws_keep_their_axis(tools, jchgen_command, monkeypatch, key, draws):
    monkeypatch.setattr("jchgen.data.dataset.BLOCK_BYTES", 5000)
    monkeypatch.setattr("jchgen.data.conversion.SHARD_BYTES", 20_000)
    drawn = tools.waves("sionna")[:, None] * np.arange(1, draws + 1, dtype="f4")[:, None, None]
    drawn[3, 0] = 0
    if key == "csi":
        content, panels = {"csi": drawn.reshape(40, draws, 2, 8, 8)}, {}
    else:
        content, panels = {"channels": drawn, "positions": tools.positions}, PANELS
    np.savez("a.npz", **content, **panels)
    for source, out in (("a.npz", "b"), ("b", "c.mat"), ("c.mat", "d.npz")):
        jchgen.save(jchgen.read(source), out)
        np.testing.assert_equal(jchgen.read(out).arrays(), content)
    np.testing.assert_array_equal(np.load("d.npz")[key], content[key])
    if key == "channels":
        np.testing.assert_array_equal(read_positions(Path("b")), tools.positions)


def test_arrays_that_are_left_behind_are_named(files, city, jchgen_command, capsys):
    np.savez("more.npz", **city.arrays(), **PANELS, carrier_hz=1e9, speed=np.ones(40), day=3)
    jchgen_command("convert", "more.npz", "--out", "more")
    assert "Not carried over: speed, day." in capsys.readouterr().err
    flags = "--format deepmimo --bs-panel 4 8 --ue-panel 2 2 --out city"
    jchgen_command("convert", "city.npz", *flags.split())
    assert "Not carried" not in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["--carrier-hz 1e9", "--ue-spacing 1 1", "--out-order deepmimo"])
def test_flags_that_sequences_would_ignore_are_refused(refusal, flags):
    np.savez("csi.npz", csi=np.ones((2, 5, 3, 4), "c8"))
    message = refusal("convert", "csi.npz", *flags.split(), "--out", "out.npz")
    assert f"{flags.split()[0]} is for a site" in message


def test_subcarriers_are_not_taken_for_antennas(tools, refusal):
    wide = tools.waves("sionna", (2, 2))[..., None] * np.arange(1, 5, dtype="f4")
    panels = {"bs_panel": (2, 2), "ue_panel": (2, 2), "subcarriers_hz": np.arange(4)}
    np.savez("wide.npz", channels=wide, positions=tools.positions, **panels)
    assert "--subcarrier" in refusal("convert", "wide.npz", "--out", "out")
    picked = jchgen.read("wide.npz", subcarrier=2).arrays()["channels"]
    np.testing.assert_array_equal(picked, wide[..., 2])


def test_a_new_kind_of_file_takes_a_reader_and_a_line(jchgen_command, monkeypatch):
    def read_iq(path):
        yield StoredArray.of(path, "csi", np.fromfile(path, "c8").reshape(-1, 2, 3))

    monkeypatch.setitem(arrays.READERS, ".iq", ("a capture", read_iq))
    csi = np.arange(30, dtype="c8") + 1j
    csi.tofile(Path("capture.iq"))
    jchgen_command("convert", "capture.iq", "--out", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["csi"], csi.reshape(1, 5, 2, 3))
