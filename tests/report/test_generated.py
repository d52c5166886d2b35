"""Any tool's output is scored, in Python and by the command."""

import json
import re
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Dataset, Timing
from jchgen.radio.beamspace import to_antennas
from jchgen.radio.panels import Panel, Site

TONE = (np.exp(0.3j * np.arange(12))[:, None, None] * np.ones((30, 1, 2, 3))).astype(np.complex64)
TONE *= np.exp(1j * np.arange(30, dtype=np.float32))[:, None, None, None]


def metrics(folder="out"):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.fixture
def saved(jchgen_command, users):
    for name, dataset in zip(("train", "test"), users, strict=True):
        jchgen.save(dataset, f"{name}.npz")


@pytest.fixture
def unillustrated(monkeypatch):
    monkeypatch.setattr("jchgen.report.site_figures.pictures", lambda *_: [])


def test_the_truth_scores_perfectly(users):
    scores = jchgen.evaluate(users[1], 2j * users[1].channels)
    expected = {"cosine": 1, "match": 1, "top1_beam": 1, "rank_w1": 0, "beamforming_loss_db": 0}
    expected |= {"gain_bias_db": 20 * np.log10(2), "cosine_nlos": 1}
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert scores.intervals.keys() == scores.keys() - {"positions"}


def test_a_beam_is_chosen_by_the_draw_and_judged_by_the_truth():
    site = Site(Panel(1, 8), Panel(1, 1))
    true, drawn = to_antennas(
        site, np.array([[[4, 2, 0, 0, 0, 0, 0, 0j]], [[2, 4, 3, 1, 0, 0, 0, 0]]])
    )
    users = Dataset.in_memory(
        "one", site, {"channels": np.complex64([true]), "positions": np.ones((1, 3))}
    )
    scores = jchgen.evaluate(users, drawn[None])
    assert (scores["top1_beam"], scores["top3_beam"]) == (0, 1)
    assert scores["beamforming_loss_db"] == pytest.approx(20 * np.log10(2))


def test_every_way_to_save_the_draws_gives_the_same(tmp_path, users, blurred):
    test = replace(users[1], info=replace(users[1].info, antenna_order="deepmimo"))
    draws, ours = (blurred(x.channels, 0) for x in (test, users[1]))
    np.save(tmp_path / "a.npy", draws)
    flat = draws.reshape(-1, 2, 8).astype(complex)
    np.savez(tmp_path / "b.npz", H=flat, positions=test.positions.repeat(4, 0)[:, :2].round(2))
    np.savez(tmp_path / "c.npz", channels=ours, antenna_order="sionna")
    savemat(tmp_path / "d.mat", {"channels": ours, "antenna_order": "sionna", "bs_panel": [2, 4]})
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["channels"], file["antenna_order"] = ours, "sionna"
    jchgen.save(test, tmp_path / "folder")
    for source in (draws, test, *tmp_path.iterdir()):
        assert jchgen.evaluate(test, source)["match"] == pytest.approx(1, abs=1e-5), source
    assert jchgen.evaluate(test, ours)["match"] < 0.8


def with_value(channels, value):
    channels = channels.copy()
    channels[7] = value
    return channels


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("channels", lambda x: x[1:], "shape (119, 2, 8), and test.npz needs"),
        ("channels", lambda x: x.swapaxes(1, 2), "(120, draws, 2, 8)"),
        ("channels", lambda x: np.stack([x, x]), "shape (2, 120, 2, 8)"),
        ("channels", abs, "must be complex"),
        ("channels", lambda x: with_value(x, np.nan), "NaN or infinite value in row 7"),
        ("channels", lambda x: with_value(x, 0), "zeros where the test user has a signal"),
        ("positions", lambda x: x[::-1], "other positions than test.npz in 120 of 120 rows"),
        ("positions", lambda x: with_value(x, 5), "Row 7 (counting from 0) is at [5.0, 5.0, 5.0]"),
        ("positions", lambda x: x[:60], "positions of shape (60, 3)"),
        ("bs_panel", lambda x: x[::-1], "bs_panel [4 2], and test.npz has [2 4]"),
    ],
)
@pytest.mark.usefixtures("saved")
def test_a_file_that_does_not_fit_is_refused(refusal, key, change, message):
    arrays = dict(np.load("test.npz"))
    np.savez("mine.npz", **arrays | {key: change(arrays[key])})
    command = "evaluate", "--generated", "mine.npz", "--data", "test.npz", "--out", "out"
    assert message in refusal(*command)


@pytest.mark.usefixtures("saved", "unillustrated")
def test_a_runs_file_scores_as_the_run(jchgen_command, refusal, site_run):
    jchgen_command("sample", site_run, "--positions", "test.npz", "--draws", 4, "--out", "mine.npz")
    np.savez("keyed.npz", **np.load("test.npz"), street=["=a", "b"] * 60, speed=np.arange(120.0))
    command = "evaluate", site_run, "--generated", "mine.npz", "--data", "keyed.npz", "--draws", 4
    labels = "--labels", "Ours", "=50% & $mine_$"
    jchgen_command(*command, *labels, "--group-by", "street", "speed", "--out", "out")
    report = metrics()
    ours, mine = report["runs"]["Ours"], report["runs"][labels[-1]]
    for group, count in {"all": 120, "street = =a": 60, "speed 0 to 29.8": 30}.items():
        assert mine[group]["positions"] == count
        assert mine[group]["energy"] == pytest.approx(ours[group]["energy"], abs=1e-6)
    assert report["pairs"][-1]["intervals"]["energy"] == pytest.approx([0, 0], abs=1e-6)
    assert report["about"]["jchgen"] == jchgen.__version__
    assert "keyed.npz" in report["about"]["data"]

    rows, table = pd.read_csv("out/rows.csv"), pd.read_csv("out/tables/all.csv", index_col=0)
    own = rows[rows.method == "Ours"]
    assert own.energy.mean() == pytest.approx(ours["all"]["energy"])
    assert set(own.street) == {"'=a", "b"}
    ends = table.loc[f"'{labels[-1]}", ["Energy, low", "Energy, high"]]
    assert ends.tolist() == pytest.approx(mine["all"]["intervals"]["energy"])
    assert r"=50\% \& \$mine\_\$ & $" in Path("out/tables/all.tex").read_text()

    assert Path("out/tables/by-street-b.csv").exists()
    jchgen_command(*command, "--out", "out", "--overwrite")
    assert not list(Path("out/tables").glob("by-*"))
    assert "It has: los, x, y, z, street, speed" in refusal(
        *command, "--group-by", "h", "--out", "o"
    )
    assert "--labels has 1" in refusal(*command, "--labels", "one", "--out", "o")


@pytest.mark.usefixtures("unillustrated")
def test_the_verdict_names_losses_and_spares_few_users(users):
    train, test = users
    louder = np.where(test.los, 1, 100)[:, None, None] * test.channels
    report = jchgen.compare(test, {"A": test.channels, "B": louder}, train=train)
    assert report.verdict[0].startswith("A beats every simple baseline: cosine 1.00")
    assert "B has a better cosine than the simple baselines" in report.verdict[1]
    assert re.search("It loses to .* in gain error", report.verdict[1])
    few = jchgen.compare(test[:19], {"A": test.channels[:19]}, train=train)
    assert few.verdict[0].startswith("A is not judged: that takes 20")
    assert "no baseline to beat" in jchgen.compare(test, {"A": louder}).verdict[0]


def test_a_lone_antenna_is_judged_by_its_gain(users):
    site = Site(Panel(1, 1), Panel(1, 1))
    train, test = (
        Dataset.in_memory(
            "one", site, {"channels": x.channels[:, :1, :1], "positions": x.positions}
        )
        for x in users
    )
    report = jchgen.compare(test, {"A": test.channels}, train=train)
    assert "beats every simple baseline: gain error" in report.verdict[0]
    assert report.tables["all"].headings == ["Gain error (dB) ↓"]
    assert list(report.figures) == ["maps", "checks"]


@pytest.mark.usefixtures("unillustrated")
def test_the_public_baselines_are_those_of_the_report(users):
    train, test = users
    report = jchgen.compare(test, made := jchgen.baselines(train, test.positions), train=train)
    for name in made:
        ours, theirs = (report.metrics[kind][name]["all"] for kind in ("runs", "baselines"))
        assert ours["energy"] == pytest.approx(theirs["energy"])
    assert "nearest (baseline)" in report.tables["all"].latex()


@pytest.mark.slow
@pytest.mark.usefixtures("saved")
def test_repeats_and_sizes_make_a_curve(jchgen_command, small_config, site_file):
    from jchgen.site.training import train

    runs = {Path(f"{size}-{seed}"): (size, seed) for size, seed in ((20, 0), (20, 1), (80, 0))}
    for run, (size, seed) in runs.items():
        config = replace(small_config, steps=2, validations=0, train_size=size, seed=seed)
        train(config, jchgen.read(site_file), run)
    first, second = (np.load(f"20-{seed}/split.npz") for seed in (0, 1))
    assert len(np.intersect1d(first["train"], second["train"])) < 8
    np.testing.assert_array_equal(first["test"], second["test"])
    jchgen_command("evaluate", *runs, "--data", "test.npz", "--draws", 2, "--out", "out")
    row = pd.read_csv("out/tables/sizes.csv", index_col=0).loc["nearest"]
    each = [metrics()["baselines"][f"nearest (samples of 20-{x})"]["all"]["energy"] for x in (0, 1)]
    assert row["20 users"] == pytest.approx(np.mean(each))
    assert row["20 users, low"] < min(each) < max(each) < row["20 users, high"]
    assert row["80 users"] < row["20 users"]
    assert Path("out/sizes.pdf").exists()


@pytest.mark.parametrize("past", [None, 8])
def test_a_forecast_is_of_the_frames_after_the_history(past):
    csi = TONE if past else TONE[:, :10]
    truth = Dataset.in_memory("tone", Timing(past=past), {"csi": csi})
    scores = jchgen.evaluate(truth, TONE[:, 8:10] * np.array([1.1, 1.01])[:, None, None])
    assert (scores["nmse_first_db"], scores["nmse_last_db"]) == pytest.approx((-20, -40), abs=0.01)
    assert scores["sgcs"] == pytest.approx(1)
    with pytest.raises(UserError, match=r"shape \(30, 2, 3, 2\), and tone needs"):
        jchgen.evaluate(truth, TONE[:, 8:10].swapaxes(2, 3))
    with pytest.raises(UserError, match="forecasts 13 frames"):
        jchgen.evaluate(truth, np.ones((30, 13, 2, 3), complex))


def test_a_receivers_lone_zero_is_a_value_and_a_zero_antenna_is_not():
    csi = np.ones((1, 1, 2, 4), np.complex64)
    lone, dead = csi * np.float32([[0, 1, 1, 1], [1, 1, 1, 1]]), csi * np.float32([[0], [1]])
    lone, dead = (
        jchgen.evaluate(Dataset.in_memory("raw", Timing(recorded=True), {"csi": x}), csi)["nmse_db"]
        for x in (lone, dead)
    )
    assert lone == pytest.approx(10 * np.log10(1 / 7), abs=0.01)
    assert dead < -35


def test_the_command_scores_forecasts_beside_the_baselines(jchgen_command, refusal, blurred):
    np.savez("test.npz", csi=TONE, speed=np.arange(30) % 2)
    np.savez("mine.npz", csi=(draws := blurred(TONE[:, 8:], 0.01)))
    command = "evaluate", "--generated", "mine.npz", "--data", "test.npz", "--out", "out"
    assert "one --snr-db" in refusal(*command, "--snr-db", 0, 10)
    jchgen_command(*command, "--snr-db", 10, "--group-by", "speed")
    mine = metrics()["runs"]["mine.npz"]
    assert mine["10 dB"]["nmse_db"] == jchgen.evaluate("test.npz", draws)["nmse_db"]
    assert mine["10 dB, speed = 1"]["sequences"] == 15
    assert metrics()["verdict"][0].startswith("mine.npz beats every simple baseline")
    made = jchgen.baselines(jchgen.from_arrays(TONE[:, :8]), horizon=4)
    np.testing.assert_array_equal(made["hold"][:, 0, -1], TONE[:, 7])
    assert jchgen.evaluate("test.npz", made["wiener"])["nmse_db"] < -20
