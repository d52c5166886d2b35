"""The yard as a receiver reports it: noise, no common clock or phase, and rough positions."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Dataset, gain_db
from jchgen.data.npz import write_npz
from jchgen.site.evaluation import delays, metrics
from jchgen.site.evaluation.baselines import Neighbours
from tests import yard

pytestmark = pytest.mark.slow
WHERE = yard.positions(100, 1)
TRUTH = yard.channels(WHERE)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run, users = tmp_path_factory.mktemp("runs") / "drive", yard.measured(yard.positions(60, 0), 0)
    with contextlib.redirect_stderr(said := io.StringIO()):
        jchgen.fit(Dataset.in_memory("drive", yard.SITE, users), run, holdout=0)
    return run, jchgen.load(run), said.getvalue()


def test_training_says_what_it_found(trained):
    assert "no common clock, no sign of a common phase" in trained[2]
    assert "Draws are without the noise" in trained[2]


def test_draws_are_like_the_exact_channels(trained):
    drawn = trained[1].sample(WHERE, draws=8)
    scores = metrics.summarise(metrics.per_channel(yard.SITE, TRUTH, drawn))
    assert scores["rank_w1"] < 0.12
    assert scores["capacity_ratio"] == pytest.approx(1, abs=0.05)
    assert abs(scores["gain_bias_db"]) < 0.5
    copies = Neighbours(yard.SITE, yard.measured(yard.positions(60, 0), 0)).drawn(WHERE, 8, (0,))
    copying = metrics.summarise(metrics.per_channel(yard.SITE, TRUTH, copies))
    assert scores["energy"] < 0.8 * copying["energy"]


def test_evaluate_allows_for_noisy_test_users_and_fails_a_wrong_gain(jchgen_command, trained):
    def report(channels, out):
        write_npz(Path(f"{out}.npz"), yard.SITE, 100, [{"channels": channels, "positions": WHERE}])
        jchgen_command("evaluate", trained[0], "--data", f"{out}.npz", "--draws", 8, "--out", out)
        return json.loads(Path(out, "metrics.json").read_text())

    noisy = yard.measured(WHERE, 1)["channels"]
    fair = report(noisy, "fair")
    assert "fails" not in fair["verdict"][0]
    (ours,), copying = fair["runs"].values(), fair["baselines"]["random neighbour"]
    assert ours["all"]["rank_w1"] < 0.15 < copying["all"]["rank_w1"]
    assert "dB too low" in report(2 * noisy, "louder")["verdict"][0]


def test_estimates_need_no_scale_phase_or_timing(trained):
    given = yard.measured(WHERE[:20], 2)
    observed = np.arange(24) % 5 < 2
    pilots = np.where(observed, given["channels"] * np.float32(1e4), np.nan)
    made = trained[1].estimate(pilots, observed, given["positions"])
    assert np.median(delays.match(TRUTH[:20], made[:, None])) > 0.95
    assert abs(np.mean(gain_db(made) - gain_db(TRUTH[:20])) - 80) < 0.5


@pytest.mark.parametrize(
    ("pilots", "observed", "message"),
    [
        (TRUTH[:2].real, True, "expected complex"),
        (TRUTH[:3], True, "for each position"),
        (TRUTH[:2], np.ones(5, bool), "broadcasts"),
        (TRUTH[:2], np.ones(24), "true or false"),
        (TRUTH[:2], False, "Row 0 has 0 pilots"),
        (TRUTH[:2] * np.nan, True, "NaN"),
    ],
)
def test_bad_pilots_are_named(trained, pilots, observed, message):
    with pytest.raises(UserError, match=message):
        trained[1].estimate(pilots, observed, WHERE[:2])


def test_downstream_estimation_beats_the_baselines(jchgen_command, refusal, trained, site_run):
    write_npz(Path("test.npz"), yard.SITE, 100, [{"channels": TRUTH, "positions": WHERE}])
    flags = ["--test", "test.npz", "--users", 30, "--snr-db", 0, 20, "--observed", 0.5, 1]
    jchgen_command("downstream", "estimation", trained[0], *flags, "--out", "report")
    report = json.loads(Path("report/metrics.json").read_text())
    (ours,), baselines = report["runs"].values(), report["baselines"]
    assert baselines["least squares"]["nmse_db"]["1.0"]["20 dB"] == pytest.approx(-20, abs=0.2)
    for share, by_snr in ours["nmse_db"].items():
        for snr, nmse in by_snr.items():
            assert nmse < min(x["nmse_db"][share][snr] for x in baselines.values())
    assert "site_fast" in refusal("downstream", "estimation", site_run, "--out", "other")


def test_paths_stay_together_on_an_array_that_is_not_calibrated(tmp_path, capsys):
    rng = np.random.default_rng(0)
    cables = 10 ** rng.uniform(-1, 0, (8, 1)) * np.exp(2j * np.pi * rng.random((8, 1)))
    users = yard.measured(yard.positions(60, 0), 0)
    users["channels"] = (users["channels"] * cables).astype("c8")
    drawn = jchgen.fit(Dataset.in_memory("x", yard.SITE, users), tmp_path, holdout=0).sample(WHERE)
    by_antenna = gain_db(drawn.transpose(2, 0, 1, 3)) - 20 * np.log10(abs(cables[:, 0]))
    assert "not calibrated" in capsys.readouterr().err
    # The weakest antennas lie under the noise, and keep some of it. Moved paths would give 17 dB.
    assert np.ptp(by_antenna) < 5
