"""What earlier releases stored still opens. The files in released/ are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen.tasks import train
from jchgen.training.run_folder import read_header

RELEASED = Path(__file__).parent / "released"
FORMAT_1, FORMAT_2 = RELEASED / "format1", RELEASED / "format2"
STOPPED = {
    "format2/cddim": "150 of 200",
    "format3/cddim": "150 of 200",
    "format3/forecast_fast": "12 of 20",
    "format3/convlstm": "12 of 20",
}


def test_format_1(tmp_path, capsys):
    expected, dataset = np.load(FORMAT_1 / "expected.npz"), jchgen.read(FORMAT_1 / "dataset")
    for key in ("channels", "positions"):
        np.testing.assert_array_equal(dataset.arrays()[key], expected[key])
    run = shutil.copytree(FORMAT_1 / "site_run", tmp_path / "run")
    model = jchgen.load(run)
    sampled = model.sample(expected["positions"][:4], seed=3)
    np.testing.assert_allclose(sampled, expected["sampled"], atol=1e-7)
    train(model.config, dataset, run)
    assert "already trained" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "key"), [("site", "channels"), ("sequences", "csi")])
def test_format_2_datasets(name, key):
    stored = jchgen.read(FORMAT_2 / name).arrays()[key]
    np.testing.assert_array_equal(stored, np.load(FORMAT_2 / "expected.npz")[key])


@pytest.mark.parametrize("name", ["site_fast", "cfmm", "forecast_fast", "forecast_meanflow"])
def test_format_2_runs_give_what_they_gave(name):
    expected, model = np.load(FORMAT_2 / "expected.npz"), jchgen.load(FORMAT_2 / name)
    if name.startswith("forecast"):
        made = model.predict(expected["csi"][:2, :8], draws=2, seed=3)
    else:
        made = model.sample(expected["positions"][:4], seed=3)
    np.testing.assert_allclose(made, expected[name], atol=1e-3 * abs(expected[name]).max())


@pytest.mark.parametrize(("name", "data"), [("site_fast", "site"), ("forecast_fast", "sequences")])
def test_format_2_training_state_is_restored(tmp_path, capsys, name, data):
    run = shutil.copytree(FORMAT_2 / name, tmp_path / "run")
    train(jchgen.load(run).config, jchgen.read(FORMAT_2 / data), run)
    assert "already trained" in capsys.readouterr().err


def made_by(run):
    data, model = np.load(FORMAT_2 / "expected.npz"), jchgen.load(run)
    if model.config.task == "forecast":
        return model.predict(data["csi"][:2, :8], draws=2, seed=3)
    return model.sample(data["positions"][:4], seed=3)


def resumed(name, folder):
    run = shutil.copytree(RELEASED / name, folder / "run")
    config = jchgen.load(run).config
    train(config, jchgen.read(FORMAT_2 / ("site" if config.task == "site" else "sequences")), run)
    return run


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(run, marks=[pytest.mark.slow] * ("format2" in run))
        for run in (*STOPPED, "format2/forecast_diffusion", "format3/site_fast")
    ],
)
def test_stopped_runs_and_those_of_other_schedules_give_what_they_gave(run):
    expected = np.load(RELEASED / f"{run}.npz")["made"]
    np.testing.assert_allclose(made_by(RELEASED / run), expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * ("convlstm" not in n)) for n in STOPPED]
)
def test_a_stopped_run_goes_on_as_its_release_would_have(tmp_path, capsys, name):
    made = made_by(resumed(name, tmp_path))
    assert f"Resuming at step {STOPPED[name]}" in capsys.readouterr().err
    expected = np.load(RELEASED / f"{name}.npz")
    # Adam magnifies rounding, so the bound is a share of what the last steps changed.
    change = np.linalg.norm(expected["finished"] - expected["made"])
    assert np.linalg.norm(made - expected["finished"]) < 0.1 * change


def test_the_default_config_takes_up_a_run_of_the_former_default(tmp_path, capsys):
    run = shutil.copytree(FORMAT_2 / "site_fast", tmp_path / "run")
    assert jchgen.fit(jchgen.read(FORMAT_2 / "site"), run).config.kind == "paths"
    assert "already trained" in capsys.readouterr().err
    with pytest.raises(jchgen.UserError, match="seed is 0 there and 7 here"):
        jchgen.fit(jchgen.read(FORMAT_2 / "site"), run, seed=7)


@pytest.mark.slow
def test_a_stopped_path_model_is_finished(tmp_path, capsys):
    run = resumed("format3/site_fast", tmp_path)
    assert "Resuming at step 12 of 20" in capsys.readouterr().err
    assert (run / "checkpoints/20").is_dir()
    before, after = np.load(RELEASED / "format3/site_fast.npz")["made"], made_by(run)
    assert 0 < np.linalg.norm(after - before) < np.linalg.norm(before)


@pytest.mark.parametrize(
    ("run", "kind"),
    [
        ("format1/site_run", "flow"),
        ("format2/site_fast", "paths"),
        ("format3/forecast_fast", "wiener"),
        ("format3/convlstm", "autoregressive"),
    ],
)
def test_a_stored_config_is_read_with_todays_kind(run, kind):
    assert read_header(RELEASED / run).config["kind"] == kind


def test_a_format_4_dataset_has_its_stations_and_its_map():
    dataset = jchgen.read(RELEASED / "format4/site")
    expected = np.load(RELEASED / "format4/expected.npz")["channels"]
    np.testing.assert_array_equal(dataset.arrays()["channels"], expected)
    assert dataset.info.bs_count == 2
    assert "+lat_0=48.1 +lon_0=11.6" in dataset.info.projection


@pytest.mark.parametrize("name", ["wideband", "narrowband"])
def test_format_4_twins_give_what_they_gave(name):
    expected = np.load(RELEASED / "format4/expected.npz")
    made = jchgen.load(RELEASED / "format4" / name).sample(expected[f"{name}_positions"], seed=3)
    np.testing.assert_allclose(made, expected[name], atol=1e-3 * abs(expected[name]).max())
