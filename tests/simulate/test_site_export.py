import importlib
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.constants import speed_of_light

from jchgen import UserError
from jchgen.data.dataset import concatenate, take
from jchgen.data.records import read_records
from jchgen.radio.steering import direct_path
from jchgen.simulate.scenario import Scenario

CANYON = Scenario(
    scene="simple_street_canyon",
    bs_position=(-30.0, 2.0, 12.0),
    bs_orientation_deg=(20.0, 10.0, 5.0),
    bs_panel=(2, 4),
    ue_panel=(2, 3),
    radius=60.0,
    rays=20_000,
    count=20,
)
USERS = np.array([[20.0, -3, 1.5], [20, 48, 1.5], [45, 4, 6]])


@pytest.fixture(autouse=True)
def site_export(rt, monkeypatch):
    monkeypatch.setattr("jchgen.simulate.tracer.MAX_USERS_PER_BATCH", 8)
    monkeypatch.setattr("jchgen.simulate.site_export.USERS_PER_GROUP", 8)
    return importlib.import_module("jchgen.simulate.site_export")


@pytest.fixture
def export(site_export, tmp_path):
    def run(scenario, name="site", listed=None):
        site_export.export_site(scenario, tmp_path / name, listed)
        return concatenate(read_records(tmp_path / name).blocks)

    return run


def sionna_channel(rt, scenario, position):
    """The public route: PathSolver and cfr, for one receiver."""
    scene = rt.load_scene(getattr(rt.scene, scenario.scene))
    scene.frequency = scenario.carrier_hz
    scene.tx_array, scene.rx_array = (
        rt.PlanarArray(num_rows=rows, num_cols=columns, pattern="iso", polarization="V")
        for rows, columns in (scenario.bs_panel, scenario.ue_panel)
    )
    orientation = np.radians(scenario.bs_orientation_deg).tolist()
    scene.add(rt.Transmitter("bs", list(scenario.bs_position), orientation))
    scene.add(rt.Receiver("ue", position.tolist()))
    paths = rt.PathSolver(deterministic=True)(
        scene,
        max_depth=scenario.depth,
        samples_per_src=scenario.rays,
        diffraction=scenario.diffraction,
        refraction=scenario.refraction,
        seed=scenario.seed,
    )
    offsets = list(scenario.site.subcarriers_hz or [0.0])
    cfr = paths.cfr(offsets, normalize_delays=False, out_type="numpy")
    return cfr.reshape(scenario.site.channel_shape)


@pytest.mark.parametrize(
    "changes",
    [
        {"subcarriers": 12, "subcarrier_spacing_hz": 1.5e6},
        {"diffraction": False, "refraction": True},
    ],
)
def test_channels_match_sionnas_own_solver(rt, export, changes):
    scenario = replace(CANYON, rays=200_000, depth=2, **changes)
    samples = export(scenario, listed=USERS)
    assert samples["los"].tolist() == [True, False, True]
    for channel, position in zip(samples["channels"], USERS, strict=True):
        expected = sionna_channel(rt, scenario, position)
        assert np.linalg.norm(channel - expected) < 0.01 * np.linalg.norm(expected)


def test_the_direct_path_follows_friis_and_blocked_users_are_dropped(jchgen_command, capsys):
    scenario = replace(CANYON, bs_orientation_deg=(40.0, 0.0, 0.0))
    np.save("users.npy", USERS)
    flags = f"--scene {CANYON.scene} --bs-position -30 2 12 --bs-orientation-deg 40 0 0 --depth 0"
    flags += " --bs-panel 2 4 --ue-panel 2 3 --positions users.npy --out site"
    jchgen_command("export", "site", *flags.split())
    from_bs = USERS[[0, 2]] - scenario.bs_position
    waves = np.linalg.norm(from_bs, axis=1)[:, None, None] * scenario.carrier_hz / speed_of_light
    expected = (
        np.exp(-2j * np.pi * waves) / (4 * np.pi * waves) * direct_path(scenario.site, from_bs)
    )
    np.testing.assert_allclose(
        read_records(Path("site")).blocks[0]["channels"], expected, rtol=2e-3
    )
    assert "Dropped 1 of 3" in capsys.readouterr().err


def test_a_reflection_found_twice_counts_once(site_export):
    tracer = site_export.Tracer(site_export.Scene(CANYON.scene, CANYON.carrier_hz), CANYON)
    once = tracer.paths(USERS)
    tracer._chains = tracer._chains.tile(2)
    np.testing.assert_equal(tracer.paths(USERS), once)


def test_a_channel_depends_on_neither_batch_size_nor_company(export, monkeypatch):
    samples = export(CANYON)
    monkeypatch.setattr("jchgen.simulate.tracer.MAX_USERS_PER_BATCH", 3)
    np.testing.assert_equal(export(replace(CANYON, count=11), "fewer"), take(samples, np.s_[:11]))
    listed = samples["positions"][::-3, :2]
    np.testing.assert_equal(export(CANYON, "listed", listed), take(samples, np.s_[::-3]))


def test_subcarriers_change_neither_the_users_nor_the_carriers_channel(export, monkeypatch):
    monkeypatch.setattr("jchgen.data.outputs.SHARD_BYTES", 4000)  # two users
    samples = export(CANYON)
    wide = export(replace(CANYON, subcarriers=5, subcarrier_spacing_hz=1e6), "wide")
    np.testing.assert_array_equal(wide["positions"], samples["positions"])
    np.testing.assert_allclose(wide["channels"][..., 2], samples["channels"], rtol=1e-5)


@pytest.mark.parametrize(("visibility", "share"), [("los", 1), ("nlos", 0), ("mixed", 0.5)])
def test_users_are_outdoors_in_the_disc_with_the_asked_visibility(
    site_export, export, visibility, share
):
    samples = export(replace(CANYON, visibility=visibility))
    positions = samples["positions"]
    assert len(np.unique(positions, axis=0)) == 20
    assert samples["los"].mean() == share
    assert np.linalg.norm(positions[:, :2] - CANYON.bs_position[:2], axis=1).max() <= 60
    assert not site_export.Scene(CANYON.scene, 3.5e9).is_covered(positions).any()
    np.testing.assert_allclose(positions[:, 2], 1.5, atol=0.05)


def test_a_resumed_export_equals_an_unbroken_one(site_export, export, monkeypatch):
    make = site_export.TracedUsers.group

    def stops_at_the_last_shard(self, shard):
        if shard == 2:
            raise KeyboardInterrupt
        return make(self, shard)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(site_export.TracedUsers, "group", stops_at_the_last_shard)
        export(CANYON)
    np.testing.assert_equal(export(CANYON), export(CANYON, "unbroken"))


def test_the_command_takes_a_users_xml_and_a_preset(rt, jchgen_command, tmp_path):
    shutil.copytree(Path(rt.scene.simple_street_canyon).parent, tmp_path / "mine")
    scene = tmp_path / "mine" / "simple_street_canyon.xml"
    flags = ["--preset", "28ghz_los", "--bs-position", -30, 2, 12, "--rays", 20_000, "--count", 5]
    jchgen_command("export", "site", "--scene", scene, *flags, "--out", "data")
    dataset = read_records(Path("data"))
    assert dataset.info.carrier_hz == 28e9
    assert dataset.blocks[0]["los"].tolist() == [True] * 5
    assert str(tmp_path) not in Path("data/manifest.json").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scene munich --bs-position 8.5 21 25", "inside a building"),
        ("--scene atlantis", "--scene atlantis: no such file"),
        ("--scene box --bs-position 0 0 2", "--indoor"),
        ("--scene box --bs-position 0 0 2 --indoor --radius 1 --visibility nlos", "without line"),
        ("--scene simple_street_canyon --carrier-hz 1e3", "--carrier-hz"),
        ("--bs-panel 0 8", "--bs-panel 0"),
        ("--subcarriers 64", "together"),
        ("--subcarriers 4097 --subcarrier-spacing-hz 3e4", "--subcarriers 4097"),
        ("--subcarriers 64 --subcarrier-spacing-hz 1e9", "below 0 Hz"),
        ("--subcarriers 4096 --subcarrier-spacing-hz 3e4 --count 2000000000", "GB free"),
        ("--radius nan", "--radius"),
        ("--preset london", "28ghz_los"),
    ],
)
def test_a_scenario_that_cannot_work_writes_nothing(refusal, flags, message):
    assert message in refusal("export", "site", "--rays", 1000, *flags.split(), "--out", "data")


def test_a_damaged_scene_is_named(refusal, tmp_path):
    (tmp_path / "scene.xml").write_text("<scene version='2.1.0'><shape")
    assert "scene.xml" in refusal(
        "export", "site", "--scene", tmp_path / "scene.xml", "--out", "data"
    )


def test_an_llvm_that_would_abort_is_refused(monkeypatch):
    monkeypatch.setattr("drjit.detail.llvm_version", lambda: (15, 0, 6))
    monkeypatch.setattr("mitsuba.variant", lambda: "llvm_ad_mono_polarized")
    monkeypatch.delitem(sys.modules, "jchgen.simulate.sionna_rt")
    with pytest.raises(UserError, match=r"LLVM 15 would abort.*libllvm19"):
        importlib.import_module("jchgen.simulate.sionna_rt")
