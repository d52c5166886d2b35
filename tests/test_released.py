"""What earlier releases stored still opens. The files in released/ are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen.tasks import train

RELEASED = Path(__file__).parent / "released"
FORMAT_1, FORMAT_2 = RELEASED / "format1", RELEASED / "format2"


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


@pytest.mark.parametrize("run", ["format2/cddim", "format2/forecast_diffusion", "format3/cddim"])
def test_diffusion_runs_keep_their_own_schedule(run):
    data, model = np.load(FORMAT_2 / "expected.npz"), jchgen.load(RELEASED / run)
    if "forecast" in run:
        made = model.predict(data["csi"][:2, :8], draws=2, seed=3)
    else:
        made = model.sample(data["positions"][:4], seed=3)
    expected = np.load(RELEASED / f"{run}.npz")["made"]
    np.testing.assert_allclose(made, expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("name", ["format2/cddim", "format3/cddim"])
def test_a_stopped_run_goes_on_as_its_release_would_have(tmp_path, capsys, name):
    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    train(jchgen.load(run).config, jchgen.read(FORMAT_2 / "site"), run)
    assert "Resuming at step 150 of 200" in capsys.readouterr().err
    made = jchgen.load(run).sample(np.load(FORMAT_2 / "expected.npz")["positions"][:4], seed=3)
    expected = np.load(RELEASED / f"{name}.npz")
    # Adam magnifies rounding, so the bound is a share of what the last steps changed.
    change = np.linalg.norm(expected["finished"] - expected["made"])
    assert np.linalg.norm(made - expected["finished"]) < 0.1 * change
