import jax
import numpy as np
import pytest

from jchgen.forecast.evaluation import baselines, metrics
from jchgen.forecast.evaluation.alignment import aligned, turned_to_match
from jchgen.forecast.noise import with_noise

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=(*shape, 2)) @ [1, 1j]


def test_a_calibrated_gaussian_ensemble_has_its_closed_forms():
    scores = metrics.summarise(
        metrics.per_frame(normal(50, 3, 8, 8), normal(50, 30, 3, 8, 8), np.ones(50))
    )
    assert scores["nmse_db"] == pytest.approx(10 * np.log10(1 + 1 / 30), abs=0.05)
    assert scores["crps"] == pytest.approx(1 / np.sqrt(np.pi), rel=0.02)
    np.testing.assert_allclose(*scores["reliability"].values(), atol=0.015)
    assert scores["coverage90_linear"] == pytest.approx(0.84, abs=0.015)
    assert len(scores["per_frame"]["nmse_db"]) == 3


def test_a_point_forecast_is_scored_by_its_errors_at_physical_scale():
    truth = np.full((1, 2, 4, 3), 1e-6 + 0j)
    scores = metrics.summarise(metrics.per_frame(truth, 2 * truth[:, None], np.array([0.25e12])))
    assert scores["nmse_db"] == pytest.approx(0, abs=1e-9)
    assert scores["crps"] == pytest.approx(0.5e-6)
    assert scores["rate_crps"] == pytest.approx(np.log2(1 + 4) - np.log2(1 + 1))
    assert "coverage90" not in scores


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_wiener_extrapolates_tones_and_holding_does_not(noise):
    tones = np.exp(2j * np.pi * np.outer(np.arange(40), [0.083, -0.031, 0.31]))
    csi = np.einsum("tp,pas->tas", tones, normal(3, 8, 4))[None]
    history, future = np.split(csi, [30], axis=1)
    history = history + noise * normal(*history.shape)
    errors = [
        np.linalg.norm(rule(history, 10) - future) / np.linalg.norm(future)
        for rule in (baselines.wiener, baselines.hold)
    ]
    assert errors[0] < 0.03
    assert errors[1] > 1


def nmse_db(forecast, future):
    return 20 * np.log10(np.linalg.norm(forecast - future) / np.linalg.norm(future))


def test_a_precoder_at_an_angle_keeps_its_squared_cosine():
    truth, guess = (np.array([2, 2j * tangent]).reshape(1, 1, 2, 1) for tangent in (1, 0))
    scores = metrics.summarise(
        metrics.per_frame(truth, 5j * (guess[:, None] + 0j), np.array([3.0]))
    )
    assert scores["sgcs"] == pytest.approx(0.5)
    assert scores["rate"] == pytest.approx(np.log2(1 + 3 * 4))
    assert scores["perfect_rate"] == pytest.approx(np.log2(1 + 3 * 8))


def test_a_random_precoder_has_an_sgcs_of_one_over_the_antennas():
    scores = metrics.per_frame(normal(50, 2, 8, 20), normal(50, 1, 2, 8, 20), np.ones(50))
    assert metrics.summarise(scores)["sgcs"] == pytest.approx(1 / 8, rel=0.05)


def test_what_was_not_measured_is_not_scored():
    truth, draws = normal(4, 3, 3, 5), normal(4, 19, 3, 3, 5)
    kept = np.s_[:3, ..., ::2, 1:, :4]
    expected = metrics.summarise(metrics.per_frame(truth[kept], draws[kept], np.ones(3)))
    truth[3] = truth[:, 1] = truth[:, :, 0] = truth[..., 4] = 0
    scores = metrics.summarise(metrics.per_frame(truth, draws, np.ones(4)))
    for name, (first, last) in expected["per_frame"].items():
        assert scores[name] == pytest.approx(expected[name])
        assert scores["per_frame"][name] == [pytest.approx(first), None, pytest.approx(last)]


def test_noise_is_relative_to_what_was_measured_and_leaves_the_rest():
    history = np.ones((1, 40, 16, 16), np.complex64)
    history[:, ::2] = 0
    noise = np.asarray(with_noise(jax.random.key(0), history, (20.0, 20.0))) - history
    assert not noise[:, ::2].any()
    assert noise[:, 1::2].var() == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize("steps", [[0], [-3, -2, -1, 0, 1, 2], [-14, -12, -10, -8, -7, 7, 9, 14]])
def test_a_frames_phase_and_timing_are_undone(steps):
    still = normal(5, 1, 2, len(steps)).repeat(6, axis=1)
    phase, timing = RNG.uniform(-0.1, 0.1, (2, 5, 6, 1, 1))
    raw, hz = (
        still * np.exp(2j * np.pi * (5 * phase + timing * steps)),
        tuple(np.multiply(3e5, steps)),
    )
    assert nmse_db(aligned(raw, still, hz) + 1e-9, still) < -40
    raw[:, 2] = 0
    assert nmse_db(turned_to_match(raw, hz) + 1e-9, raw[:, -1:] * (raw != 0)) < -35


def test_holding_and_averaging_pass_over_what_was_not_measured():
    history = np.array([[1, 2, 4, 0], [0, 0, 0, 8], [0, 0, 0, 0]], complex).T.reshape(1, 4, 1, 3)
    np.testing.assert_array_equal(baselines.hold(history, 2)[0, :, 0], [[4, 8, 0]] * 2)
    np.testing.assert_array_equal(baselines.mean(history, 1, frames=2).ravel(), [3, 8, 0])


@pytest.mark.parametrize("rule", [baselines.wiener, baselines.autoregressive])
@pytest.mark.parametrize("lost", [[], [3, 17, 29]])
def test_the_filters_follow_any_doppler_across_lost_frames(rule, lost):
    tones = np.exp(2j * np.pi * np.outer(np.arange(34), [0.5, -0.41, -0.2, 0.02, 0.17, 0.33]))
    history, future = np.split(np.einsum("tp,pas->tas", tones, normal(6, 8, 2))[None], [30], axis=1)
    history = history + 0.03 * normal(*history.shape)
    history[:, lost] = 0
    assert nmse_db(rule(1e-20 * history, 4), 1e-20 * future) < -25


def test_wiener_takes_uneven_times():
    times = RNG.uniform(0.4, 1.6, (1, 24)).cumsum(axis=1)
    csi = np.exp(2j * np.pi * 0.3 * times)[..., None, None] * normal(4, 4)
    (posterior,) = baselines.posteriors(csi[:, :20] + 0.03 * normal(1, 20, 4, 4), times)
    assert nmse_db(posterior.best_guess(), csi[0, 20:]) < -20


def test_the_filters_near_the_bound_of_a_markov_channel_and_wieners_intervals_are_honest():
    csi = normal(8, 23, 32, 4) / 2**0.5
    for at in range(1, 23):
        csi[:, at] = 0.9j * csi[:, at - 1] + 0.19**0.5 * csi[:, at]
    history, future = np.split(csi, [20], axis=1)
    bound_db = 10 * np.log10(np.mean(1 - 0.81 ** np.arange(1, 4)))
    for rule in (baselines.wiener, baselines.autoregressive):
        assert nmse_db(rule(history, 3), future) == pytest.approx(bound_db, abs=0.5)
    posteriors = baselines.posteriors(history, np.tile(np.arange(23), (8, 1)))
    draws = np.array([each.draws(RNG, 30, added_noise=0) for each in posteriors])
    scores = metrics.summarise(metrics.per_frame(future, draws, np.ones(8)))
    assert scores["coverage90"] == pytest.approx(0.9, abs=0.04)
