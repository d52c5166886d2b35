"""`evaluate` and `downstream` on a wideband run."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen.data.npz import write_npz
from jchgen.downstream.angle_delay import first_taps
from jchgen.downstream.arms import make_arms
from jchgen.downstream.real_data import gather
from jchgen.downstream.settings import Comparison
from jchgen.radio.subcarriers import even_grid
from jchgen.site.evaluation import metrics
from tests import yard

LAGS_M = np.array([0, 0.125, 0.25, 1, 10]) * yard.LIGHT / yard.SITE.carrier_hz


@pytest.fixture
def walks(jchgen_command):
    where = (yard.positions(8, 1)[:, None] + np.outer(LAGS_M, [0.6, 0.8, 0])).reshape(-1, 3)
    columns = {"channels": yard.channels(where), "positions": where}
    write_npz(Path("walks.npz"), yard.SITE, len(where), [columns])
    return columns


def report(folder="out"):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.mark.slow
def test_evaluate_scores_draws_the_best_guess_and_tracks(jchgen_command, twin_run, walks):
    jchgen_command("evaluate", twin_run, "--data", "walks.npz", "--draws", 4, "--out", "out")
    ours, copying = report()["runs"][str(twin_run)]["all"], report()["baselines"]
    drawn = jchgen.load(twin_run).sample(walks["positions"], draws=4)
    expected = metrics.summarise(metrics.per_channel(yard.SITE, walks["channels"], drawn))
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert ours["best_guess_match"] > copying["nearest"]["all"]["best_guess_match"] + 0.1
    assert ours["doppler_error"] < 0.3 < copying["random neighbour"]["all"]["doppler_error"]
    assert {"delays", "match", "tracks"} < {path.stem for path in Path("out").glob("*.png")}


@pytest.mark.slow
def test_data_on_other_subcarriers_is_compared_at_one(jchgen_command, refusal, twin_run, walks):
    grid, where = even_grid(5, 1e6), walks["positions"][::5]
    columns = {"channels": yard.channels(where, grid), "positions": where}
    write_npz(Path("other.npz"), replace(yard.SITE, subcarriers_hz=grid), len(where), [columns])
    command = "evaluate", twin_run, "--data", "other.npz", "--draws", 4, "--out", "out"
    assert "give --data with --subcarrier" in refusal(*command)
    jchgen_command(*command, "--subcarrier", 2)
    scores = report()["runs"][str(twin_run)]["all"]
    assert scores["cosine"] > 0.9
    assert "log_delay_spread_w1" not in scores


@pytest.mark.slow
@pytest.mark.usefixtures("walks")
def test_arms_hold_angle_delay_csi_or_the_carriers_channels(twin_run, monkeypatch, capsys):
    monkeypatch.setattr("jchgen.downstream.arms.CHUNK_VALUES", 8 * 4 * 8 * 24)
    real, test = np.load(twin_run / "train.npz")["channels"], jchgen.read("walks.npz")
    view, settings = partial(first_taps, taps=6), Comparison(total=76)
    for kept, expected in ((view, view(real)), (None, real[..., 12])):
        arms = make_arms(gather([twin_run], None, test, None, 76, kept), settings, pretrain=False)
        assert [len(arm.channels) for arm in arms] == [60, 76, 76, 76, 76]
        assert len(np.unique(arms[1].channels, axis=0)) == 76
        for arm in arms:
            np.testing.assert_array_equal(arm.channels[:60], expected)
    assert "takes subcarrier 12 of 24" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.usefixtures("walks")
def test_both_downstream_tasks_take_a_wideband_run(jchgen_command, twin_run):
    flags = twin_run, "--test", "walks.npz", "--total", 76, "--seeds", 2, "--steps", 2
    jchgen_command("downstream", "compression", *flags, "--out", "out")
    settings = report()["settings"]
    assert (settings["domain"], settings["batch_size"], settings["steps"]) == ("beams", 32, 2)
    assert report()["arms"][0]["scores"]["PCA"]["nmse_db"]["mean"] < -5
    assert "8 delay taps × 8 BS beams" in Path("out/report.html").read_text("utf-8")

    jchgen_command("downstream", "alignment", *flags, "--probes", 2, "--out", "aligned")
    carrier = np.load("walks.npz")["channels"][..., 12].astype(complex)
    bound = 101 + np.mean(20 * np.log10(np.linalg.norm(carrier, 2, axis=(1, 2))))
    assert report("aligned")["references"]["MRT+MRC"]["snr_db"] == pytest.approx(bound)
