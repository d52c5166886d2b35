"""Scores of wideband channels and of tracks, against their closed forms."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jchgen.data.npz import write_npz
from jchgen.downstream.angle_delay import first_taps
from jchgen.radio.panels import Panel, Site
from jchgen.radio.subcarriers import even_grid
from jchgen.site.evaluation import delays, metrics, tracks

SITE = Site(Panel(1, 4, 2), Panel(1, 2), subcarriers_hz=even_grid(32, 1e6))
TAP_S = 1 / 32e6
WAVELENGTH = 299_792_458 / 3.5e9


def path(beam, tap):
    """Of unit gain, in both polarisations."""
    bs = np.tile(np.exp(2j * np.pi * beam * np.arange(4) / 4), 2)
    tones = np.exp(-2j * np.pi * tap * TAP_S * np.array(SITE.subcarriers_hz))
    return (np.ones((2, 1, 1)) * np.outer(bs, tones)).astype("c8")


def scores(truth, *draws, site=SITE):
    return metrics.summarise(metrics.per_channel(site, truth[None], np.array([draws])))


def test_phase_timing_and_scale_do_not_count():
    summary = scores(path(0, 3) + path(1, 9) / 2, 1e-25j * (path(0, 28.25) + path(1, 34.25) / 2))
    assert (summary["cosine"], summary["match"]) == pytest.approx((1, 1), abs=1e-5)
    assert summary["log_delay_spread_w1"] == pytest.approx(0, abs=1e-4)
    assert summary["gain_error_db"] == pytest.approx(500)


def test_an_echo_at_the_wrong_delay_is_missed():
    summary = scores(path(0, 0) + path(1, 6) / 2, path(0, 0) + path(1, 12) / 2)
    assert summary["cosine"] == pytest.approx(0.8, abs=5e-3)
    assert summary["match"] == pytest.approx(0.64, abs=1e-2)
    assert summary["log_delay_spread_w1"] == pytest.approx(np.log10(2), abs=0.02)


def test_only_the_match_sees_the_phase_between_paths():
    summary = scores(path(0, 0) + path(1, 0), path(0, 0) - path(1, 0))
    assert (summary["cosine"], summary["match"]) == pytest.approx((1, 0), abs=1e-5)


def test_the_delay_spread_is_that_of_the_paths_and_the_window():
    profiles = metrics.traits(SITE, np.array([path(0, 2), path(0, 2) + path(1, 10) / 2]))
    alone, both = delays.delay_spread_s(SITE, profiles["delay_profile"]) / TAP_S
    assert alone == pytest.approx(0.56, abs=0.02)
    assert both**2 - alone**2 == pytest.approx(0.8 * 0.2 * 8**2, rel=1e-2)


def test_empty_subcarriers_are_not_held_against_a_draw():
    whole = path(0, 0) + path(1, 5) / 2
    summary = scores(whole * (abs(np.arange(32) - 16) % 14 > 0), whole)
    assert (summary["match"], summary["cosine"]) == pytest.approx((1, 1), abs=1e-5)
    assert summary["rank_w1"] == summary["gain_error_db"] == 0


def test_one_subcarrier_scores_as_narrowband():
    channels = [path(0, 0), path(0, 0) + path(1, 3), path(2, 0)]
    wide = scores(*(x[..., :1] for x in channels), site=replace(SITE, subcarriers_hz=(0.0,)))
    assert wide == scores(*(x[..., 0] for x in channels), site=SITE.narrowband)


@pytest.mark.parametrize(("spread_db", "expected"), [(6, 1), (0, 0)])
def test_gains_are_covered_if_draws_vary_as_much_as_the_truth(spread_db, expected):
    gains_db = np.random.default_rng(0).normal(size=(2000, 5)) * [6, *[spread_db] * 4]
    channels = path(0, 0)[..., 0] * 10 ** (gains_db[..., None, None] / 20)
    per_channel = metrics.per_channel(SITE.narrowband, channels[:, 0], channels[:, 1:])
    assert metrics.summarise(per_channel)["gain_coverage"] == pytest.approx(expected, abs=0.05)


def test_csi_for_compression_keeps_the_taps_around_the_strongest():
    kept = first_taps((path(0, 30) + path(1, 35) / 2 + path(2, 45) / 4)[None], 8)[0]
    expected = np.sqrt(32) * np.array([0, 0, 1, 0, 0, 0, 0, 0.5])
    np.testing.assert_allclose(abs(kept), np.outer(expected, np.ones(8)), atol=1e-4)


def walks(starts, lags=(0, 0.1, 0.25, 4)):
    return (starts[:, None] + WAVELENGTH * np.outer(lags, [1, 0, 0])).reshape(-1, 3)


def test_only_walks_are_taken_for_tracks(make_samples):
    starts = make_samples(12)["positions"]
    np.testing.assert_allclose(tracks.find_lags(walks(starts), 3.5e9), [0, 0.1, 0.25, 4])
    for other in (make_samples(48)["positions"], starts.repeat(4, 0), walks(starts, (0, 1, 2, 3))):
        assert tracks.find_lags(other, 3.5e9) is None


def test_a_path_that_turns_the_wrong_way_has_only_a_doppler_error():
    lags = np.array([0, 0.1, 0.25, 4])
    channels = np.exp(2j * np.pi * lags)[:, None, None] * np.ones((1, 2, 3))
    truth = tracks.Tracks(lags, tracks.correlations(channels[:, :1], 4))
    summary = tracks.scores(truth, tracks.correlations(channels.conj(), 4))
    assert summary == pytest.approx({"correlation_gap": 0, "doppler_error": 2})


def test_evaluate_scores_the_whole_tracks_of_its_data(jchgen_command, site, site_run, make_samples):
    starts = make_samples(12, seed=3)
    turn = np.exp(2j * np.pi * np.array([0, 0.1, 0.25, 4], "f4"))[:, None, None]
    channels = (starts["channels"][:, None] * turn).reshape(48, 2, 8)
    channels[5] = 0
    columns = {"channels": channels, "positions": walks(starts["positions"])}
    write_npz(Path("walks.npz"), site, 48, [columns])
    jchgen_command("evaluate", site_run, "--data", "walks.npz", "--out", "report")
    report = json.loads(Path("report/metrics.json").read_text())
    nearest = report["baselines"]["nearest"]["all"]
    assert report["test_samples"] == 44
    assert nearest["doppler_error"] == pytest.approx(np.sqrt(2))  # it stands still
    assert report["runs"][str(site_run)]["all"]["correlation_gap"] < 0.5
    assert Path("report/tracks.png").exists()
