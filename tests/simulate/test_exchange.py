"""Arrays that Sionna really makes come in right, and its 3GPP channels have our geometry."""

import numpy as np
import pytest

import jchgen
from jchgen.radio.panels import Panel, Site
from jchgen.radio.paths import Paths, frequency_response, response
from jchgen.radio.steering import direct_path

BS, TURNED = [3.0, -2.0, 20.0], [40.0, 10.0, 0.0]
USERS = np.array([[40.0, 25, 1.5], [60, -10, 1.5], [20, 50, 9]])


def overlap(site, arrays):
    """The share of each channel's power that lies along our direct path."""
    aligned = arrays["channels"] * direct_path(site, arrays["positions"] - BS).conj()
    along = abs(aligned.reshape(-1, *site.by_polarisation).mean((2, 4))) ** 2
    return along.mean((1, 2)) / (abs(aligned) ** 2).mean((1, 2))


def test_a_cfr_of_sionna_rt(rt, tmp_path):
    scene = rt.load_scene()
    scene.tx_array = rt.PlanarArray(
        num_rows=3, num_cols=5, vertical_spacing=0.8, pattern="iso", polarization="cross"
    )
    scene.rx_array = rt.PlanarArray(num_rows=2, num_cols=2, pattern="iso", polarization="V")
    scene.add(rt.Transmitter("other", [0.0, 90.0, 5.0]))
    scene.add(rt.Transmitter("bs", BS, orientation=np.radians(TURNED).tolist()))
    for number, user in enumerate(USERS.tolist()):
        scene.add(rt.Receiver(f"ue{number}", user))
    cfr = rt.PathSolver()(scene, samples_per_src=100).cfr([0.0, 1e6], out_type="numpy")
    np.savez(tmp_path / "paths.npz", cfr=cfr, positions=USERS)
    flags = {"format": "sionna", "subcarrier": 0, "ue_panel": (2, 2), "bs_orientation_deg": TURNED}
    flags |= {"bs_panel": (3, 5), "bs_polarisations": 2, "bs_spacing": (0.8, 0.5)}
    with pytest.raises(jchgen.UserError, match="--transmitter"):
        jchgen.read(tmp_path / "paths.npz", **flags)
    dataset = jchgen.read(tmp_path / "paths.npz", transmitter=1, **flags)
    np.testing.assert_allclose(overlap(dataset.info, dataset.arrays()), 1, atol=1e-4)


def test_the_response_of_sionnas_paths_is_its_cfr(rt):
    site = Site(Panel(3, 5, 2, (0.8, 0.5)), Panel(2, 2, 2), bs_orientation_deg=(40.0, 10.0, 25.0))
    scene = rt.load_scene(rt.scene.floor_wall)
    orientation = np.radians(site.bs_orientation_deg).tolist()
    scene.add(rt.Transmitter("bs", [-1.5, -1.0, 2.0], orientation))
    scene.add(rt.Receiver("ue", [-1.0, 1.0, 1.0], velocity=[9.0, -4.0, 2.0]))

    def solved(ue, bs):
        scene.rx_array, scene.tx_array = (
            rt.PlanarArray(
                num_rows=panel.rows,
                num_cols=panel.columns,
                vertical_spacing=panel.spacing[0],
                pattern="iso",
                polarization="cross",
            )
            for panel in (ue, bs)
        )
        return rt.PathSolver(deterministic=True)(scene, max_depth=2, samples_per_src=2000)

    def direction(zenith, azimuth):
        zenith, azimuth = (np.array(x, float).ravel() for x in (zenith, azimuth))
        level = np.sin(zenith)
        return np.column_stack([level * np.cos(azimuth), level * np.sin(azimuth), np.cos(zenith)])

    found = solved(Panel(1, 1), Panel(1, 1))
    gains, delays = found.cir(normalize_delays=False, out_type="numpy")
    paths = Paths(
        gains[0, :, 0, :, :, 0].transpose(2, 0, 1),
        direction(found.theta_r, found.phi_r),
        site.in_bs_axes(direction(found.theta_t, found.phi_t)),
        delays.ravel(),
        np.array(found.doppler).ravel(),
    )
    assert len(paths.gains) >= 3
    subcarriers = np.array([-9e7, 0, 2e7, 1.3e8])
    expected = solved(*site.panels).cfr(
        subcarriers, 500.0, num_time_steps=12, normalize_delays=False, out_type="numpy"
    )[0, :, 0]
    ours = response(paths, site.panels, subcarriers, np.arange(12) / 500)
    np.testing.assert_allclose(ours.transpose(1, 2, 0, 3), expected, atol=1e-3 * abs(ours).max())


def test_taps_have_the_frequency_response_that_sionna_phy_gives_them(sionna_phy):
    rng, subcarriers = np.random.default_rng(0), np.arange(-16, 16) * 3e5
    gains, delays = rng.normal(size=(2, 3, 5, 2)) @ [1, 1j], rng.uniform(0, 1e-6, (2, 5))
    expected = sionna_phy.phy.channel.cir_to_ofdm_channel(
        sionna_phy.torch.from_numpy(subcarriers),
        sionna_phy.torch.from_numpy(gains.reshape(2, 1, 1, 1, 3, 5, 1)),
        sionna_phy.torch.from_numpy(delays.reshape(2, 1, 1, 5)),
    )
    ours = frequency_response(gains, delays, subcarriers)
    np.testing.assert_allclose(ours, np.squeeze(expected), atol=1e-4)


@pytest.mark.parametrize(("model", "intercept", "slope"), [("UMi", 32.4, 21), ("UMa", 28, 22)])
def test_stochastic_channels(sionna_phy, jchgen_command, model, intercept, slope):
    np.save("users.npy", USERS[:2])
    flags = f"--model {model} --bs-panel 4 4 --ue-panel 1 2 --carrier-hz 3.5e9 --count 600".split()
    flags += ["--positions", "users.npy", "--bs-position", *BS, "--bs-orientation-deg", *TURNED]
    jchgen_command("export", "stochastic", *flags, "--out", "out")
    dataset = jchgen.read("out")
    arrays = dataset.arrays()
    los, shares = arrays["los"], overlap(dataset.info, arrays)
    assert np.median(shares[los]) > 0.75 > 0.4 > np.median(shares[~los])
    # TR 38.901, table 7.4.1-1, before the breakpoint.
    distance = np.linalg.norm(arrays["positions"] - BS, axis=1)
    loss_db = intercept + slope * np.log10(distance) + 20 * np.log10(3.5)
    gain_db = 10 * np.log10((abs(arrays["channels"]) ** 2).mean((1, 2)))
    assert abs(np.mean((gain_db + loss_db)[los])) < 1.5


@pytest.mark.slow
def test_stochastic_channels_take_the_sites_subcarriers(sionna_phy, jchgen_command):
    np.save("users.npy", USERS[:2])
    flags = ["--bs-panel", 2, 2, "--ue-panel", 1, 1, "--carrier-hz", 3.5e9]
    flags += ["--positions", "users.npy", "--bs-position", *BS]
    jchgen_command("export", "stochastic", *flags, "--out", "narrow")
    jchgen_command("export", "stochastic", *flags, "--subcarriers-hz", 0, 5e6, "--out", "wide")
    jchgen_command("export", "stochastic", "--data", "wide", "--out", "again")
    narrow, wide, again = (jchgen.read(x).arrays()["channels"] for x in ("narrow", "wide", "again"))
    np.testing.assert_allclose(wide[..., 0], narrow, rtol=1e-3)
    np.testing.assert_array_equal(again, wide)
    assert not np.allclose(wide[..., 1], narrow, rtol=0.01, atol=0)


def test_stochastic_channels_need_the_bs(refusal, tmp_path, site_file):
    arrays = dict(np.load(site_file))
    del arrays["carrier_hz"]
    np.savez("site.npz", **arrays)
    assert "--carrier-hz" in refusal("export", "stochastic", "--data", "site.npz", "--out", "out")
