import numpy as np
import pytest

from jchgen.site.evaluation import novelty
from jchgen.site.evaluation.baselines import Neighbours


def test_a_copy_is_found_at_any_gain_and_phase(make_samples):
    train, real, fresh = (make_samples(300, seed)["channels"] for seed in range(3))
    real, fresh, copied = (
        novelty.distance_to_nearest(x, train) for x in (real, fresh, train * 1e-9j)
    )
    assert novelty.copying(copied, real)["novelty"] < 0.1
    assert novelty.copying(copied, real)["near_copies"] == 1
    assert novelty.copying(fresh, real) == pytest.approx(
        {"novelty": 1, "near_copies": 0.05}, abs=0.2
    )


def test_diversity_is_the_sine_between_draws():
    draws = np.array([[[[1, 0]], [[3j, 4]]], [[[1, 1j]], [[2j, -2]]]])
    np.testing.assert_allclose(novelty.diversity(draws), [0.8, 0], atol=3e-3)


def test_neighbours_are_drawn_by_inverse_square_distance(site, make_samples):
    samples = make_samples(2) | {"positions": np.array([[0.0, 0, 0], [3, 0, 0]])}
    drawn = Neighbours(site, samples).drawn(np.array([[1.0, 0, 0]]), 4000, (0,))
    near = np.isclose(abs(drawn[0, :, 0, 0]), abs(samples["channels"][0, 0, 0]), rtol=1e-4, atol=0)
    assert near.mean() == pytest.approx(0.8, abs=0.02)
