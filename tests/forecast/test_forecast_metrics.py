import numpy as np
import pytest

from jchgen.forecast.evaluation import baselines, metrics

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
