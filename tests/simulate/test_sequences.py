"""The JAX generator against Sionna's CDL, and the export of Sionna's sequences."""

from pathlib import Path

import jax
import numpy as np
import pytest

from jchgen.data.dataset import concatenate
from jchgen.data.records import read_records
from jchgen.radio.panels import Panel
from jchgen.simulate import cdl
from jchgen.simulate.link import Link
from jchgen.simulate.synthetic import Synthetic

# Fast enough for six frames to resolve the Doppler spectrum.
LINK = Link(antennas=4, subcarriers=8, speed_kmh=(150.0, 350.0))
FRAMES, COUNT = 6, 3000


@jax.jit
def jax_sequences(profile):
    keys = jax.random.split(jax.random.key(0), COUNT)
    return jax.vmap(lambda key: cdl.sequence(key, cdl.standard_clusters(profile), LINK, FRAMES))(
        keys
    )


def covariance(csi, axis):
    rows = np.moveaxis(csi, axis, 0).reshape(csi.shape[axis], -1)
    return rows @ rows.conj().T / rows.shape[1]


def doppler_spreads(csi):
    """The mean spectrum hides how wide each user's is, as users head in all directions."""
    lagged = (csi[:, 2:] * csi[:, :-2].conj()).mean((1, 2, 3))
    return np.quantile(abs(lagged) / (abs(csi) ** 2).mean((1, 2, 3)), [0.2, 0.5, 0.8])


def specular_share(csi):
    """K/(K + 1) of a Rician channel, by its moments."""
    power = abs(csi) ** 2
    return np.sqrt(max(1 - power.var() / power.mean() ** 2, 0))


@pytest.mark.parametrize("profile", cdl.PROFILES)
def test_the_jax_generator_has_sionnas_statistics(sionna_phy, monkeypatch, profile):
    monkeypatch.setattr(sionna_phy, "VALUES_PER_CALL", 24_000)
    ours = np.asarray(jax_sequences(cdl.PROFILES.index(profile)))
    theirs = sionna_phy.sequences(profile, LINK, COUNT, FRAMES, np.random.default_rng(0))
    # The Fourier transforms of the Doppler spectrum, the angular spectrum and the delay profile.
    for axis in (1, 2, 3):
        np.testing.assert_allclose(covariance(ours, axis), covariance(theirs, axis), atol=0.05)
    np.testing.assert_allclose(doppler_spreads(ours), doppler_spreads(theirs), atol=0.03)
    if profile in "DE":
        assert specular_share(ours) == pytest.approx(specular_share(theirs), abs=0.01)
    else:
        assert max(specular_share(ours), specular_share(theirs)) < 0.3


@pytest.mark.parametrize(("profile", "k_factor_db"), [("D", 13.3), ("E", 22.0)])
def test_the_first_cluster_has_the_standards_k_factor(profile, k_factor_db):
    power = cdl.standard_clusters(cdl.PROFILES.index(profile)).power
    assert 10 * np.log10(power[0] / power[1]) == pytest.approx(k_factor_db, abs=0.01)


def test_training_sequences_have_unit_power_and_keep_to_the_default_band():
    csi = Synthetic(antennas=3, subcarriers=5, varied=0.7).held_out("test", 200, 64)
    np.testing.assert_allclose((abs(csi) ** 2).mean((1, 2, 3)), 1, rtol=1e-4)
    spectrum = (abs(np.fft.fft(csi * np.blackman(64)[:, None, None], axis=1)) ** 2).mean((0, 2, 3))
    assert spectrum[abs(np.fft.fftfreq(64)) > 0.18].sum() < 1e-5 * spectrum.sum()


def test_exported_sequences_repeat_and_train_through_grain(sionna_phy, jchgen_command):
    flags = ["--models", "A", "D", "UMi", "--count", 24, "--antennas", 2, "--subcarriers", 3]
    for out in ("one", "two"):
        jchgen_command("export", "cdl", *flags, "--out", out)
    one, two = (concatenate(read_records(Path(out)).blocks)["csi"] for out in ("one", "two"))
    assert one.shape == (24, 40, 2, 3)
    np.testing.assert_array_equal(one, two)
    np.testing.assert_allclose((abs(one) ** 2).mean((1, 2, 3)), 1, rtol=1e-4)

    small = "--point --network.hidden 4 --steps 2 --batch-size 2 --validations 0"
    jchgen_command("train", "--config", "forecast_meanflow", "--data", "one", *small.split())
    assert np.load("runs/forecast_meanflow/test.npz")["csi"].shape == (2, 40, 2, 3)


def test_an_exported_panel_is_in_our_order(sionna_phy, jchgen_command):
    flags = "--bs-panel 2 3 --bs-polarisations 2 --bs-spacing 0.01 2 --count 12 --frames 2"
    jchgen_command("export", "cdl", "--models", "UMa", *flags.split(), "--out", "urban")
    dataset = read_records(Path("urban"))
    assert dataset.info.panel == Panel(2, 3, 2, (0.01, 2.0))
    assert dataset.info.subcarriers_hz == tuple(Link().frequencies())
    csi = dataset.arrays()["csi"].reshape(12, 2, 2, 3, 2, 16)
    across_polarisations, columns, rows = (np.diff(csi, axis=axis).std() for axis in (2, 3, 4))
    assert rows < 0.05 < 0.2 < min(across_polarisations, columns)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bs-panel 2 2 --antennas 8", "Leave out --antennas"),
        ("--bs-polarisations 2", "needs --bs-panel"),
        ("--models traced --bs-spacing 1 1", "traced takes neither"),
    ],
)
def test_a_panel_that_cannot_be_exported_is_refused(refusal, flags, message):
    assert message in refusal("export", "cdl", *flags.split(), "--out", "out")


def test_traced_users_keep_below_their_largest_doppler(rt, jchgen_command, monkeypatch):
    monkeypatch.setattr("jchgen.simulate.traced_motion.RAYS", 5000)
    monkeypatch.setattr("jchgen.simulate.tracer.MAX_USERS_PER_BATCH", 32)
    flags = "--models traced --count 20 --frames 256 --speed-kmh 100 100 --antennas 2 --out traced"
    jchgen_command("export", "cdl", *flags.split())
    csi = concatenate(read_records(Path("traced")).blocks)["csi"]
    spectrum = (abs(np.fft.fft(csi * np.blackman(256)[:, None, None], axis=1)) ** 2).mean((0, 2, 3))
    speeds = abs(np.fft.fftfreq(256)) / Link().doppler_per_kmh
    assert spectrum[speeds > 115].sum() < 1e-4 * spectrum.sum()
    assert spectrum[speeds > 70].sum() > 0.1 * spectrum.sum()
