"""Each tool's file lands on the same plane waves, through the manual's own commands."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

import jchgen
from jchgen.data.dataset import has_signal, take
from jchgen.importers.opening import read_positions
from jchgen.radio.steering import direct_path

PAGES = sorted((Path(__file__).parents[2] / "docs/sources").glob("*.md"))
PANELS = "--bs-panel 4 8 --ue-panel 2 2"


def served(dataset):
    return replace(dataset, blocks=[take(block, has_signal(block)) for block in dataset.blocks])


def assert_direct_paths(dataset, bs_position):
    """Equal to our direct path, but for a gain per user and pair of polarisations."""
    arrays, site = dataset.arrays("sionna"), dataset.info
    ratio = arrays["channels"] / direct_path(site, arrays["positions"] - bs_position)
    ratio = ratio.reshape(-1, *site.by_polarisation)
    np.testing.assert_allclose(ratio / ratio[:, :, :1, :, :1], 1, atol=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manuals_commands(page, files, tools, jchgen_command):
    commands = re.findall(r"^jchgen (convert .*)", page.read_text().replace("\\\n", ""), re.M)
    assert commands
    for command in map(shlex.split, commands):
        jchgen_command(*command)
        dataset = served(jchgen.read(command[command.index("--out") + 1]))
        np.testing.assert_array_equal(dataset.arrays()["positions"], tools.positions)
        assert_direct_paths(dataset, tools.bs_position)


def test_arrays_that_deepmimo_makes(tools, tmp_path):
    dm = __import__("deepmimo") if os.environ.get("CI") else pytest.importorskip("deepmimo")
    x, y, z = (tools.positions - tools.bs_position).T[..., None]
    azimuth, zenith = np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(np.hypot(x, y), z))
    rays = {"aod_az": azimuth, "aod_el": zenith, "aoa_az": azimuth + 180, "aoa_el": 180 - zenith}
    rays |= {name: 0 * x for name in ("power", "phase", "delay", "inter")}
    for values in rays.values():
        values[7] = np.nan
    still = {"rx_vel": np.zeros((40, 3)), "tx_vel": np.zeros(3), "scene": dm.Scene()}
    data = dm.Dataset(rays | still | {"rx_pos": tools.positions, "tx_pos": tools.bs_position[None]})
    parameters = dm.ChannelParameters()
    parameters.bs_antenna.shape, parameters.ue_antenna.shape = np.array([8, 4]), np.array([3, 2])
    data.compute_channels(parameters)
    saved = {name: data[name] for name in ("channel", "rx_pos", "tx_pos", "los")}
    np.savez(tmp_path / "city.npz", **saved)
    flags = {"format": "deepmimo", "bs_panel": (4, 8), "ue_panel": (2, 3)}
    jchgen.save(jchgen.read(tmp_path / "city.npz", **flags), tmp_path / "city")
    dataset = jchgen.read(tmp_path / "city")
    assert dataset.arrays()["los"].tolist() == [user != 7 for user in range(40)]
    assert len(served(dataset).arrays()["channels"]) == 39
    assert_direct_paths(served(dataset), dataset.info.bs_position)


panels = st.tuples(st.integers(1, 5), st.integers(1, 7), st.integers(1, 2))


@given(bs=panels, ue=panels, tool=st.sampled_from(["sionna", "deepmimo", "quadriga"]))
def test_any_panel_comes_in_right_and_goes_back_exactly(tools, bs, ue, tool):
    waves = tools.waves(tool, bs, ue)
    shapes = {"bs_panel": bs[:2], "bs_polarisations": bs[2], "ue_panel": ue[:2]}
    dataset = jchgen.from_arrays(
        waves, tools.positions, antenna_order=tool, ue_polarisations=ue[2], **shapes
    )
    assert_direct_paths(dataset, tools.bs_position)
    np.testing.assert_array_equal(dataset.arrays()["channels"], waves)


@pytest.mark.parametrize("between", ["ours", "ours.npz", "ours.mat"])
def test_round_trips_are_exact(tools, jchgen_command, between):
    positions = tools.positions.astype(float)[:, :2] + (691_234.567, 5_334_567.891)
    waves = (
        tools.waves("quadriga", (3, 5, 2), (1, 1))
        * np.logspace(-8, 4, 40, dtype="f4")[:, None, None]
    )
    np.savez("mine.npz", H=waves, positions=positions)
    flags = "--bs-panel 3 5 --bs-polarisations 2 --bs-spacing 0.8 0.5 --antenna-order quadriga"
    jchgen_command("convert", "mine.npz", *flags.split(), "--out", between)
    jchgen_command("convert", between, "--out-order", "quadriga", "--out", "back.mat")
    np.testing.assert_array_equal(loadmat("back.mat")["channels"], waves)
    np.testing.assert_array_equal(loadmat("back.mat")["positions"], positions)
    first, again = jchgen.read(between), jchgen.read("back.mat")
    assert first.info == again.info
    assert (first.info.antenna_order, first.info.bs_panel.spacing) == ("quadriga", (0.8, 0.5))
    np.testing.assert_equal(first.arrays(), again.arrays())


@pytest.mark.slow
def test_from_a_foreign_file_to_channels_in_its_order(tools, jchgen_command, capsys):
    shift = np.array([691_000.0, 5_334_000.0, 0])
    users = np.random.default_rng(2).uniform((15, -40, 1.5), (60, 40, 1.5), (150, 3)).repeat(2, 0)
    waves = 1e-8 * tools.waves("quadriga", (3, 5, 2), (1, 1), users)
    tools.save_v73(
        Path("track.mat"), fr=waves.transpose(1, 2, 0)[:, :, None], rx_position=(users + shift).T
    )
    flags = ["--format", "quadriga", "--bs-panel", 3, 5, "--bs-polarisations", 2, "--bs-position"]
    flags += list(tools.bs_position + shift)
    jchgen_command(
        "train",
        "--data",
        "track.mat",
        *flags,
        "--steps",
        10,
        "--validations",
        0,
        "--workdir",
        "run",
    )
    jchgen_command("sample", "run", "--positions", "track.mat", "--out", "made.npz")
    made = np.load("made.npz")
    np.testing.assert_array_equal(made["positions"], users + shift)
    a, b = (1e12 * x.reshape(300, -1) for x in (made["channels"], waves))
    overlap = abs((a * b.conj()).sum(1)) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    assert overlap.mean() > 0.95
    assert str(made["antenna_order"]) == "quadriga"
    split = np.load("run/split.npz")
    assert not set(split["train"] // 2) & set(split["test"] // 2)
    jchgen_command("evaluate", "run", "--data", "track.mat", *flags, "--out", "report")
    capsys.readouterr()
    jchgen_command("inspect", "run")
    assert "3×5, dual-polarised" in capsys.readouterr().out


def first_choice(message):
    return re.search(r"^ +[\d.]+  (--.*)", message, re.M)[1]


def test_what_a_file_leaves_open_is_asked_for_with_the_sparsest_answer_first(files, refusal):
    def asked(command):
        return refusal("convert", *command.split(), "--out", "out")

    assert first_choice(asked("city.npz")) == "--bs-panel 4 8 --antenna-order deepmimo"
    assert first_choice(asked(f"city.npz {PANELS}")) == "--antenna-order deepmimo"
    assert first_choice(asked("cddim.mat")).startswith("--bs-panel 1 32")
    assert first_choice(asked(f"paths.npz --format sionna {PANELS}")) == "--subcarrier 1"
    assert first_choice(asked("drive.mat --positions-variable run/xyz")) == "--axes bs ue user"
    assert "beams or antennas" in asked("generated.npz")
    assert "--positions" in asked("generated.npz --format paper-generated")


def test_a_sites_channels_may_be_called_csi(tools, jchgen_command, refusal):
    np.savez("lab.npz", csi=tools.waves("sionna"), positions=tools.positions)
    assert "--bs-panel" in refusal("convert", "lab.npz", "--out", "lab")
    jchgen_command(
        "convert", "lab.npz", *PANELS.split(), "--antenna-order", "sionna", "--out", "lab"
    )
    assert_direct_paths(jchgen.read("lab"), tools.bs_position)


def test_line_of_sight_files_are_merged_and_labelled(files):
    flags = {"bs_panel": (4, 8), "ue_panel": (2, 2), "antenna_order": "sionna"}
    los = jchgen.read("LoS.npz", nlos="NLoS.npz", **flags).arrays()["los"]
    assert los.tolist() == [True] * 25 + [False] * 15


@pytest.mark.parametrize("name", ["track.mat", "cddim.mat", "3gpp.npz", "coords.npy", "users.csv"])
def test_positions_come_from_any_file(files, tools, name):
    np.testing.assert_array_equal(read_positions(Path(name)), tools.positions)


@pytest.mark.parametrize("name", ["a.npy", "f.npy", "a.npz", "f.npz", "a.h5", "a.mat"])
@pytest.mark.parametrize("axes", ["user ue bs", "ue bs user"])
def test_slabs_join_up_and_name_a_bad_row(files, tools, monkeypatch, name, axes):
    monkeypatch.setattr("jchgen.importers.named_array.SLAB_BYTES", 7 * 1024)
    flags = {"axes": axes, "positions": "users.csv", "antenna_order": "sionna"}

    def read(waves):
        stored = np.moveaxis(waves, 0, axes.split().index("user")).copy("F" if "f" in name else "C")
        path = Path(f"{np.isnan(waves).any()}{name}")
        if name == "a.h5":
            with h5py.File(path, "w") as file:
                file["H"] = stored
        elif name == "a.mat":
            tools.save_v73(path, H=stored)
        else:
            (np.save if ".npy" in name else np.savez_compressed)(path, stored)
        return jchgen.read(path, bs_panel=(4, 8), ue_panel=(2, 2), **flags).arrays()["channels"]

    waves = tools.waves("sionna")
    np.testing.assert_array_equal(read(waves), waves)
    waves[31, 2, 9] = np.nan
    with pytest.raises(jchgen.UserError, match="row 31"):
        read(waves)


def test_histories_in_other_layouts(jchgen_command, refusal):
    csi = (np.arange(2 * 5 * 3 * 4).reshape(2, 5, 3, 4) + 1j).astype("c8")
    np.savez("cfr.npz", cfr=csi.transpose(0, 2, 1, 3)[:, None, None])
    savemat("halves.mat", {"re": csi.real.T, "im": csi.imag.T})
    halves = {"variable": "re im", "axes": "subcarrier bs frame user"}
    for dataset in (
        jchgen.read("cfr.npz", frame_period_s=1e-3),
        jchgen.read("halves.mat", **halves),
        jchgen.from_arrays(csi),
    ):
        np.testing.assert_array_equal(dataset.arrays()["csi"], csi)
    command = ["predict", "pretrained", "--out", "out.npz", "--history"]
    fixed = Path(__file__).parents[1] / "released/format2/forecast_meanflow"
    assert "3 antennas × 4 subcarriers" in refusal("predict", fixed, *command[2:], "cfr.npz")
    savemat("lone.mat", {"csi": csi[0]})
    assert "--axes frame bs subcarrier" in refusal(*command, "lone.mat")
