"""The shipped predictor on CSI as receivers report it. All of it shares one compiled shape."""

import numpy as np
import pytest

from jchgen.data.dataset import Timing
from jchgen.forecast import times
from jchgen.forecast.evaluation.alignment import aligned
from tests.forecast.conftest import nmse_db

s_ = np.s_
TONES = np.linspace(-0.5, 0.5, 16)


@pytest.fixture(scope="module")
def guess(pretrained):
    def guess(history, **settings):
        """The point forecast, and the share of sequences with each finding."""
        found = []
        history = history.astype(np.complex64)
        made = pretrained.predict(history, draws=None, on_findings=found.append, **settings)
        return made, {name: x.mean() for name, x in found[0]._asdict().items() if x.any()}

    return guess


@pytest.fixture(scope="module")
def clean_db(guess, cdl):
    made, found = guess(cdl[0])
    assert not found
    return nmse_db(made, cdl[1])


def scaled(csi, where, factor):
    csi = csi.copy()
    csi[where] *= factor
    return csi


def unlocked(csi):
    phase, timing = np.random.default_rng(0).uniform(-0.5, 0.5, (2, *csi.shape[:2], 1, 1))
    return csi * np.exp(2j * np.pi * (phase + 3 * timing * TONES))


def noisy(csi, snr_db):
    noise = np.random.default_rng(1).normal(size=(*csi.shape, 2)) @ [1, 1j]
    return csi + noise * (10 ** (-snr_db / 10) / 2) ** 0.5


@pytest.mark.parametrize(
    ("where", "factor", "finding", "most_db"),
    [
        (s_[:, [7, 15, 26]], 0, "missing_frames", 0.3),
        (s_[:, 25], 0.4, "jumps", 0.3),
        (s_[:, 20], 1000, "jumps", 0.5),
        (s_[:, -1], -1, "jumps", 0.3),
        (s_[:, -1], 0.4, "jumps", 1.5),
        (s_[:, -1], 0, "missing_frames", 1.5),
        (s_[:, -1, :8], 0, "missing_values", 1.5),
        (s_[:, -1, :, 8:], 0, "missing_values", 1.5),
        (s_[:, 24, 3], 1j, "antenna_jumps", 0.3),
    ],
)
def test_a_bad_frame_costs_little(guess, cdl, clean_db, where, factor, finding, most_db):
    made, found = guess(scaled(cdl[0], where, factor))
    assert found[finding] > 0.9
    assert nmse_db(made, cdl[1]) < clean_db + most_db


@pytest.mark.parametrize(
    ("last", "finding"),
    [
        (lambda x: x[:, -2], "repeated_frames"),
        (lambda x: noisy(x[:, -2], 20), "bad_frames"),
        (lambda x: x[::-1, -1], "bad_frames"),
    ],
)
def test_a_stale_or_foreign_last_frame_is_left_out(guess, cdl, clean_db, last, finding):
    made, found = guess(np.concatenate([cdl[0][:, :-1], last(cdl[0])[:, None]], axis=1))
    assert found[finding] > 0.7
    assert nmse_db(made, cdl[1]) < clean_db + 2


@pytest.mark.parametrize(("antennas", "factor"), [(s_[:], 2), (s_[:], 1j), (s_[3], -1)])
def test_a_lasting_step_holds_for_the_future(guess, cdl, clean_db, antennas, factor):
    made, _ = guess(scaled(cdl[0], s_[:, 24:, antennas], factor))
    assert nmse_db(made, scaled(cdl[1], s_[:, :, antennas], factor)) < clean_db + 0.3


def test_null_and_constant_tones_stay_and_spare_the_others(guess, cdl, clean_db):
    history, live = scaled(cdl[0], s_[..., 8], 0), ~np.isin(np.arange(16), (3, 8))
    history[..., 3] = 500
    made, found = guess(history)
    assert found == {"null_tones": 1, "constant_tones": 1}
    np.testing.assert_allclose(made[..., ~live], history[:, :10][..., ~live], rtol=1e-5)
    assert nmse_db(made[..., live], cdl[1][..., live]) < clean_db + 0.8


@pytest.mark.parametrize("offset", [0.23, 0.5])
def test_a_frequency_offset_costs_nothing(guess, cdl, clean_db, offset):
    turn = np.exp(2j * np.pi * offset * np.arange(40))[:, None, None]
    made, found = guess(cdl[0] * turn[:30])
    assert not found
    assert nmse_db(made, cdl[1] * turn[30:]) == pytest.approx(clean_db, abs=0.15)


def test_a_lone_path_is_followed_at_any_doppler(guess):
    dopplers = np.array([0, 0.003, 0.16, -0.25, 0.37, 0.499, 0.5])[:, None, None, None]
    cycles = dopplers * np.arange(40)[:, None, None] + 2.3 * TONES[:, None] - 1.4 * TONES
    csi = np.exp(2j * np.pi * cycles)
    for history in (noisy(csi[:, :30], 20), csi[:, :30]):
        made, _ = guess(history)
        assert max(map(nmse_db, made, csi[:, 30:])) < -25


def test_a_receiver_without_a_common_phase_goes_on_from_its_last_frame(guess, cdl, clean_db):
    history = unlocked(cdl[0])
    made, found = guess(history)
    assert found["unlocked"] == 1
    assert nmse_db(made, aligned(cdl[1], made, None)) < clean_db + 1.3
    assert nmse_db(made[:, 0], history[:, -1]) < -8


@pytest.mark.slow
def test_a_still_raw_receiver_is_averaged_and_its_draws_have_its_noise(pretrained, cdl):
    still = np.repeat(cdl[1][:6, :1], 40, axis=1)
    rng = np.random.default_rng(2)
    flips = np.where(
        (rng.random((6, 40, 16, 1)) < 0.2) & (np.arange(40) < 29)[:, None, None], -1, 1
    )
    csi = unlocked(noisy(still, 20)) * rng.normal(1, 0.04, (6, 40, 1, 1))
    draws = pretrained.predict((csi * flips)[:, :30].astype(np.complex64))
    truth = aligned(csi[:, 30:], draws.mean(axis=1), None)
    assert (
        nmse_db(draws.mean(axis=1), truth) < nmse_db(still[:, 30:], noisy(still, 20)[:, 30:]) + 1.3
    )
    low, high = np.quantile(draws.real, [0.05, 0.95], axis=1, method="weibull")
    assert ((low < truth.real) & (truth.real < high)).mean() == pytest.approx(0.9, abs=0.04)


def test_noise_alone_is_forecast_as_nearly_nothing(guess):
    made, _ = guess(noisy(np.zeros((4, 30, 16, 16)), 0))
    assert np.mean(abs(made) ** 2) < 0.01


def test_uneven_times_are_used_even_since_1970(guess):
    rng = np.random.default_rng(3)
    frames = np.append(np.sort(rng.uniform(-29, 0, 29)), np.arange(11.0))
    tones = np.exp(2j * np.pi * np.outer(frames, [-0.21, 0.05, 0.3]))
    csi = (tones @ np.exp(2j * np.pi * rng.random((3, 256)))).reshape(1, 40, 16, 16)
    settings = {"times_s": 1.8e9 + 1e-3 * frames[None, :30], "link": Timing(frame_period_s=1e-3)}
    assert nmse_db(guess(noisy(csi[:, :30], 20), **settings)[0], csi[:, 30:]) < -10


@pytest.mark.parametrize(
    ("seconds", "period_s", "expected"),
    [
        ([0, 2, 4, 6], None, [-3, -2, -1, 0, 1]),
        ([0, 2, 4, 6], 20.0, [-3, -2, -1, 0, 10]),
        ([0, 2, 3, 5], 1.0, [-5, -3, -2, 0, 1]),
        ([0, 2, 4, 6, 7], 2.0, [-3, -2, -1, 0, 0.5]),
    ],
)
def test_times_are_counted_in_the_historys_own_frames(seconds, period_s, expected):
    np.testing.assert_allclose(
        times.in_frames(np.array([seconds], float), 4, 1, period_s)[0], expected
    )
