"""A site's subcarriers, through every container and tool."""

import numpy as np
import pytest
from scipy.io import loadmat, savemat

import jchgen
from jchgen.data.narrowband import narrowband

PANELS = {"bs_panel": (4, 8), "ue_panel": (2, 2)}
UNEVEN = np.array([-3.0, -1, 0, 2, 7]) * 1e5


def delayed(tools, tool, offsets):
    metres = np.linalg.norm(tools.positions - tools.bs_position, axis=1)
    tones = np.exp(-2j * np.pi * metres[:, None] / 3e8 * offsets)
    return (tools.waves(tool)[..., None] * tones[:, None, None]).astype("c8")


def save(tools, offsets=UNEVEN, **more):
    arrays = {"channels": delayed(tools, "sionna", offsets), "subcarriers_hz": offsets}
    np.savez("wide.npz", **arrays | PANELS | {"positions": tools.positions} | more)


@pytest.mark.parametrize("out", ["out.npz", "out.mat", "out"])
@pytest.mark.parametrize("draws", [(), (3,)])
@pytest.mark.parametrize("offsets", [UNEVEN, UNEVEN[-1:]])
def test_subcarriers_pass_through_every_output(tools, jchgen_command, out, draws, offsets):
    channels = delayed(tools, "sionna", offsets)
    channels = np.stack([channels, 2 * channels, 3 * channels], 1) if draws else channels
    save(tools, offsets, channels=channels)
    jchgen_command("convert", "wide.npz", "--out", out)
    dataset = jchgen.read(out)
    assert dataset.info.subcarriers_hz == tuple(offsets)
    np.testing.assert_array_equal(dataset.arrays()["channels"], channels, strict=True)


def test_antennas_change_their_order_at_every_subcarrier(tools, jchgen_command):
    channels = delayed(tools, "deepmimo", UNEVEN)
    site = jchgen.from_arrays(
        channels, tools.positions, subcarriers_hz=UNEVEN, antenna_order="deepmimo", **PANELS
    )
    np.testing.assert_array_equal(site.arrays()["channels"], channels)
    jchgen.save(site, "out.mat", out_order="quadriga")
    np.testing.assert_allclose(loadmat("out.mat")["channels"], delayed(tools, "quadriga", UNEVEN))


@pytest.mark.parametrize("tool", ["sionna", "deepmimo", "quadriga", "paper"])
def test_each_tool_has_its_subcarriers_where_it_puts_them(tools, jchgen_command, tool):
    offsets = (np.arange(6) - 3 * (tool in ("sionna", "paper"))) * 1e6
    channels, where = delayed(tools, tool.replace("paper", "sionna"), offsets), tools.positions
    cfr = channels[:, :, None, :, None]
    places = np.broadcast_to(where.reshape(-1, 1, 1, 1, 1, 1, 3), (*cfr.shape, 3))
    arrays = {
        "sionna": {"cfr": cfr, "positions": where},
        "deepmimo": {"channel": channels, "rx_pos": where},
        "quadriga": {"fr": np.moveaxis(channels, 0, -1), "rx_position": where.T},
        "paper": {"combined_array": np.concatenate([cfr[..., None], places], -1)},
    }
    savemat("tool.mat", arrays[tool])
    order = {"antenna_order": "sionna"} if tool == "paper" else {"format": tool}
    with pytest.raises(jchgen.UserError, match="To read all, give --subcarrier-spacing-hz"):
        jchgen.read("tool.mat", **PANELS, **order)
    dataset = jchgen.read("tool.mat", subcarrier_spacing_hz=1e6, **PANELS, **order)
    assert dataset.info.subcarriers_hz == tuple(offsets)
    ours = dataset.arrays("sionna")["channels"]
    np.testing.assert_allclose(ours, delayed(tools, "sionna", offsets))


def test_subcarriers_in_the_order_of_an_fft_are_sorted(tools, jchgen_command):
    offsets = np.fft.fftfreq(8, 1e-6)
    cfr = delayed(tools, "sionna", offsets)[:, :, None, :, None]
    np.savez("key.npz", cfr=cfr, positions=tools.positions, frequencies=offsets, **PANELS)
    np.savez("bare.npz", cfr=cfr, positions=tools.positions, **PANELS)
    jchgen_command("convert", "key.npz", "--format", "sionna", "--out", "key")
    listed = ["--subcarriers-hz", *(f"{offset:e}" for offset in offsets)]
    jchgen_command("convert", "bare.npz", "--format", "sionna", *listed, "--out", "bare")
    for dataset in map(jchgen.read, ("key", "bare")):
        assert dataset.info.subcarriers_hz == tuple(np.sort(offsets))
        expected = delayed(tools, "sionna", np.sort(offsets))
        np.testing.assert_array_equal(dataset.arrays()["channels"], expected)


def test_one_subcarrier_is_read_from_a_folder(tools, jchgen_command, refusal):
    save(tools)
    jchgen_command("convert", "wide.npz", "--out", "wide")
    dataset = jchgen.read("wide", subcarrier=4)
    assert dataset.info.subcarriers_hz is None
    expected = delayed(tools, "sionna", UNEVEN)[..., 4]
    np.testing.assert_array_equal(dataset.arrays()["channels"], expected)
    assert "has 5, counted from 0" in refusal("convert", "wide", "--subcarrier", 5, "--out", "x")


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [
        (UNEVEN[:4], "has 4 values, and"),
        (UNEVEN[[0, 1, 1, 2, 3]], "no subcarrier twice"),
        (UNEVEN * [1, 1, np.nan, 1, 1], "must be finite"),
        (UNEVEN * 1j, "must be a list of offsets"),
        (UNEVEN / 1e6, "only 0.2 Hz apart"),
        (UNEVEN + 3.5e9, "like a carrier"),
    ],
)
def test_wrong_subcarriers_are_refused(tools, refusal, offsets, cause):
    save(tools, subcarriers_hz=offsets)
    assert cause in refusal("convert", "wide.npz", "--out", "out")


def test_the_most_subcarriers_are_4096():
    def site(count):
        channels = np.ones((2, 1, 1, count), "c8")
        return jchgen.from_arrays(channels, np.eye(2), subcarrier_spacing_hz=3e4)

    assert site(4096).info.channel_shape == (1, 1, 4096)
    with pytest.raises(jchgen.UserError, match="4,097 subcarriers"):
        site(4097)


def test_a_wrong_panel_is_seen_beside_an_empty_carrier(tools, refusal):
    save(tools, channels=delayed(tools, "sionna", UNEVEN) * (UNEVEN != 0), bs_panel=(8, 4))
    assert "--bs-panel 4 8" in refusal("convert", "wide.npz", "--out", "out")


def test_a_narrowband_model_says_which_subcarrier_it_takes(tools, jchgen_command, capsys):
    channels = delayed(tools, "sionna", UNEVEN) * (UNEVEN != 0)
    save(tools, channels=channels)
    dataset = narrowband(jchgen.read("wide.npz"), "cfmm")
    assert "cfmm is narrowband, and takes subcarrier 1 of 5, at -0.1 MHz" in capsys.readouterr().err
    np.testing.assert_array_equal(dataset.arrays()["channels"], channels[..., 1])
