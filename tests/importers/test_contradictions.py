"""What the values contradict is refused with a remedy that works, and valid data never is."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jchgen
from jchgen import UserError
from jchgen.importers.opening import read_positions

PANELS = {"bs_panel": (4, 8), "ue_panel": (2, 2), "antenna_order": "sionna"}
USERS = np.random.default_rng(0).uniform((15, -60, 1.5), (60, 60, 1.5), (150, 3))


def noisy(values, snr_db, seed=0):
    noise = np.random.default_rng(seed).normal(size=(*values.shape, 2)) @ [1, 1j]
    return values + noise * np.sqrt(np.mean(abs(values) ** 2) / 2) * 10 ** (-snr_db / 20)


def in_degrees(metres, centre=(48.137, 11.575)):
    return np.column_stack([centre + metres[:, :2] / 1e5, metres[:, 2]])


@pytest.mark.parametrize(
    ("positions", "more"),
    [
        (in_degrees(USERS), {}),
        (in_degrees(USERS, (-122.4, 37.8))[:, :2].astype("f4"), {}),
        (in_degrees(USERS, (-34.6, 301.6)), {}),
        (in_degrees(50 * USERS), {}),
        (in_degrees(300 * USERS), {"bs_position": (48.2, 11.6, 15025)}),
        (np.where(np.arange(150)[:, None] == 7, 0, in_degrees(USERS)), {}),
    ],
    ids=["street", "longitude first", "to 360", "town", "county", "lost fix"],
)
def test_degrees_are_refused_on_every_way_in(tools, tmp_path, positions, more):
    arrays = {"channels": tools.waves("sionna", positions=USERS), "positions": positions}
    np.savez(tmp_path / "site.npz", **arrays, **PANELS, **more)
    with pytest.raises(UserError, match=r"site\.npz: positions .* latitude and longitude"):
        jchgen.read(tmp_path / "site.npz")
    with pytest.raises(UserError, match="latitude and longitude"):
        jchgen.from_arrays(**arrays, **PANELS, **more)
    if not more:
        with pytest.raises(UserError, match="latitude and longitude"):
            read_positions(tmp_path / "site.npz")


def test_small_sites_in_metres_are_read(tools):
    spread = tools.waves("sionna", positions=USERS)
    table = (30, 20, 1) + USERS / 2000
    for channels, positions in (
        (spread, (30, 20, 1) + USERS / 1000),
        (spread, (2, 3, 1) + USERS / 1e4),
        (spread, (691_234, 5_334_567, 1) + USERS / 1e4),
        (noisy(tools.waves("sionna", positions=table), 10), table),
    ):
        read = jchgen.from_arrays(channels, positions, **PANELS).arrays()
        np.testing.assert_array_equal(read["positions"], positions)


@pytest.mark.parametrize("out", ["out", "out.npz", "out.mat"])
@pytest.mark.parametrize("remedy", ["--as-given", "--positions metres.csv"])
def test_metres_that_resemble_degrees_stay_metres_once_said(tools, jchgen_command, remedy, out):
    positions = in_degrees(USERS)
    np.savez(
        "in.npz", channels=tools.waves("sionna", positions=USERS), positions=positions, **PANELS
    )
    np.savetxt("metres.csv", positions, header="x (m) y (m) z (m)")
    jchgen_command("convert", "in.npz", *remedy.split(), "--out", out)
    np.testing.assert_array_equal(jchgen.read(out).arrays()["positions"], positions)
    np.testing.assert_array_equal(read_positions(Path(out)), positions)


def test_a_stored_runs_files_are_not_doubted(tools, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "released/format2/cfmm/config.json", tmp_path)
    arrays = {"channels": tools.waves("deepmimo"), "positions": in_degrees(tools.positions)}
    np.savez(tmp_path / "train.npz", **arrays, **PANELS)
    np.testing.assert_equal(jchgen.read(tmp_path / "train.npz").arrays(), arrays)


@pytest.mark.parametrize(
    ("tool", "true", "said"),
    [
        ("sionna", (4, 8), (8, 4)),
        ("sionna", (4, 8), (2, 16)),
        ("sionna", (4, 8), (1, 32)),
        ("sionna", (1, 32), (4, 8)),
        ("sionna", (2, 2), (1, 4)),
        ("deepmimo", (4, 8), (4, 8)),
        ("quadriga", (4, 4, 2), (4, 8)),
    ],
)
def test_a_wrong_panel_or_order_is_refused_with_one_that_fits(tools, tool, true, said):
    channels = noisy(tools.waves(tool, true, (1, 1), USERS), 15)
    if len(true) == 3:
        channels[..., 1::2] *= np.exp(1j * np.arange(150) ** 2)[:, None, None]
    with pytest.raises(UserError, match="contradicts a BS panel") as error:
        jchgen.from_arrays(channels, USERS, bs_panel=said, antenna_order="sionna")
    rows, columns, order = re.search(r"panel (\d+) (\d+).*order (\w+),", str(error.value)).groups()
    assert sorted([int(rows), int(columns)]) == sorted(true[:2])
    fits = {"bs_panel": (int(rows), int(columns)), "bs_polarisations": len(true) - 1}
    jchgen.from_arrays(channels, USERS, antenna_order=order, **fits)
    taken = jchgen.from_arrays(
        channels, USERS, bs_panel=said, antenna_order="sionna", as_given=True
    )
    np.testing.assert_array_equal(taken.arrays()["channels"], channels.astype("c8"))


def waves(rng, users, rows, columns, spacing, paths, spread):
    """Sums of plane waves whose sines lie within `spread` (up, across) of a user's own."""
    sines = rng.uniform(-1, 1, (users, 1, 2)) + spread * rng.uniform(-1, 1, (users, paths, 2))
    column, row = np.divmod(np.arange(rows * columns), rows)
    phases = np.clip(sines, -1, 1) @ (spacing * np.stack([row, column]))
    gains = rng.normal(size=(users, 1, paths, 2)) @ [1, 1j]
    return gains @ np.exp(2j * np.pi * phases)


@settings(max_examples=80)
@given(
    panel=st.tuples(st.integers(1, 8), st.integers(1, 8)),
    users=st.sampled_from([3, 10, 40, 150]),
    spacing=st.sampled_from([0.1, 0.2, 0.5, 0.8, 4.0]),
    paths=st.sampled_from([1, 2, 20]),
    spread=st.tuples(*[st.sampled_from([0, 0.1, 1])] * 2),
    snr_db=st.sampled_from([-10, 0, 10, 100]),
    calibrated=st.booleans(),
)
def test_true_panels_are_never_refused(panel, users, spacing, paths, spread, snr_db, calibrated):
    rng = np.random.default_rng(users * paths)
    channels = noisy(waves(rng, users, *panel, spacing, paths, np.array(spread)), snr_db)
    if not calibrated:
        channels *= rng.normal(size=(channels.shape[-1], 2)) @ [1, 1j]
    flags = {"bs_panel": panel, "bs_spacing": (spacing, spacing), "antenna_order": "sionna"}
    read = jchgen.from_arrays(channels, USERS[:users], **flags).arrays()
    np.testing.assert_array_equal(read["channels"], channels.astype("c8"))


@pytest.mark.parametrize("carrier_hz", [0.7e9, 3.5e9, 28e9])
@pytest.mark.parametrize("side", ["bs", "ue"])
def test_a_spacing_in_metres_is_refused(tools, side, carrier_hz):
    flags = {f"{side}_spacing": (1.5e8 / carrier_hz,) * 2, "carrier_hz": carrier_hz, **PANELS}
    with pytest.raises(UserError, match=rf"metres.*--{side}-spacing 0\.5 0\.5"):
        jchgen.from_arrays(noisy(tools.waves("sionna", positions=USERS), 15), USERS, **flags)


def recording(doppler, packets=200, seed=0, paths=8):
    """[packet, tone, rx, tx], with `doppler` in cycles per packet."""
    rng = np.random.default_rng(seed)
    rates = rng.uniform(-1, 1, (paths, 4)) * (doppler, 0.05, 0.5, 0.5)
    index = np.stack(np.indices((packets, 30, 3, 2)), axis=-1)
    return np.exp(2j * np.pi * index @ rates.T) @ (rng.normal(size=(paths, 2)) @ [1, 1j])


def raw(packets):
    """With a receiver's noise, and its phase and timing errors."""
    phase, timing = np.random.default_rng(1).uniform(-0.5, 0.5, (2, len(packets), 1, 1, 1))
    ramp = np.linspace(-0.5, 0.5, 30)[:, None, None]
    return noisy(packets, 20) * np.exp(2j * np.pi * (phase + timing * ramp))


@pytest.mark.parametrize("doppler", [0, 0.003, 0.02])
def test_packets_are_not_forecast_along_their_tones(refusal, doppler):
    np.save("packets.npy", packets := raw(recording(doppler)).astype("c8"))
    message = refusal("predict", "pretrained", "--history", "packets.npy", "--out", "out.npz")
    axes = re.search(r"--axes ([a-z ]+)", message)[1]
    csi = jchgen.read("packets.npy", axes=axes).arrays()["csi"]
    np.testing.assert_array_equal(csi[0], packets.reshape(200, 30, 6).swapaxes(1, 2))


def test_null_tones_and_lost_packets_do_not_hide_the_packets():
    packets = raw(recording(0.003))
    packets[5] = packets[:, :4] = packets[:, 15] = packets[:, :, 2] = 0
    with pytest.raises(UserError, match="time runs along its first axis"):
        jchgen.from_arrays(packets)


@pytest.mark.parametrize("doppler", [0, 0.003, 0.02])
def test_packets_along_the_last_axis_are_no_subcarriers(doppler):
    csi = raw(recording(doppler)).reshape(200, 30, 6).swapaxes(1, 2).astype("c8")
    with pytest.raises(UserError, match=r"200 subcarriers, but time.*--axes bs subcarrier frame"):
        jchgen.from_arrays(last := csi.transpose(1, 2, 0))
    read = jchgen.from_arrays(last, axes="bs subcarrier frame")
    np.testing.assert_array_equal(read.arrays()["csi"][0], csi)


@pytest.mark.parametrize("snr_db", [5, 20, 60])
def test_one_history_may_come_with_many_draws_of_noise(snr_db):
    csi = noisy(
        np.tile(recording(0.02, 30).reshape(1, 30, 30, 6).swapaxes(2, 3), (40, 1, 1, 1)), snr_db
    )
    np.testing.assert_array_equal(jchgen.from_arrays(csi).arrays()["csi"], csi.astype("c8"))


def test_python_does_not_forecast_along_tones():
    predictor = jchgen.load(Path(__file__).parents[1] / "released/format2/forecast_fast")
    packets = raw(recording(0.003))[:40, ::3]
    packets = np.tile(packets, (1, 1, 6, 8))[..., : predictor.grid[0], : predictor.grid[1]]
    with pytest.raises(UserError, match="time runs along its first axis"):
        predictor.predict(packets)


@settings(max_examples=100)
@given(
    doppler=st.sampled_from([0, 0.003, 0.02, 0.3]),
    stride=st.sampled_from([0, 1, 2, 5, 13, 30]),
    frames=st.sampled_from([4, 13, 30]),
    paths=st.sampled_from([1, 2, 8]),
    impair=st.sampled_from([raw, np.copy]),
    shuffled=st.booleans(),
)
def test_windows_of_a_recording_are_never_refused(doppler, stride, frames, paths, impair, shuffled):
    packets = impair(recording(doppler, 20 * stride + frames, stride, paths))
    starts = stride * (np.random.default_rng(0).permutation(20) if shuffled else np.arange(20))
    csi = packets.reshape(-1, 30, 6).swapaxes(1, 2)[starts[:, None] + np.arange(frames)]
    np.testing.assert_array_equal(jchgen.from_arrays(csi).arrays()["csi"], csi.astype("c8"))
