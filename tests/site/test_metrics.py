import numpy as np
import pytest

from jchgen.radio.beamspace import to_antennas
from jchgen.radio.panels import Panel, Site
from jchgen.site.evaluation import metrics
from jchgen.site.evaluation.baselines import Neighbours

SITE = Site(Panel(4, 8), Panel(2, 2))


def channel(*beams):
    """Unit power in each (UE beam, vertical BS beam, horizontal BS beam)."""
    grid = np.zeros((4, 8, 4), complex)
    for ue, vertical, horizontal in beams:
        grid[ue, horizontal, vertical] = 1
    return to_antennas(SITE, grid.reshape(4, 32))


def scores(truth, *draws):
    return metrics.summarise(metrics.per_channel(SITE, truth[None], np.array([draws])))


def test_phase_and_scale_do_not_count():
    truth = channel((0, 1, 2), (0, 1, 3)) + channel((0, 1, 2))
    summary = scores(truth, truth * 1e-12j)
    assert (summary["cosine"], summary["beam_distance"]) == pytest.approx((1, 0))


def test_the_outer_beams_are_far_literally_and_neighbours_when_wrapped():
    summary = scores(channel((0, 0, 0)), channel((0, 3, 7)))
    assert summary["beam_distance"] == pytest.approx(np.hypot(3, 7))
    assert summary["beam_distance_wrapped_p95"] == pytest.approx(np.sqrt(2))
    assert summary["cosine"] == pytest.approx(0)


def test_three_equal_modes_have_rank_three():
    summary = scores(channel((0, 0, 0)), channel((0, 0, 0), (1, 0, 1), (2, 1, 1)))
    assert summary["rank_w1"] == pytest.approx(2)
    assert summary["cosine"] == pytest.approx(1 / np.sqrt(3))


def test_the_energy_score_is_the_error_less_half_the_spread():
    summary = scores(channel((0, 0, 0)), channel((0, 0, 1)), channel((0, 0, 2)))
    assert summary["energy"] == pytest.approx(np.sqrt(2) / 2)
    assert summary["spread_over_error"] == pytest.approx(1)


def test_resteering_is_exact_for_a_lone_direct_path_and_spares_other_channels(site, make_samples):
    train, test = make_samples(30), make_samples(200, seed=1)
    neighbours, positions = Neighbours(site, train), test["positions"]
    resteered = neighbours.resteered(positions)
    cosine = metrics.per_channel(site, test["channels"], resteered[:, None])["cosine"]
    np.testing.assert_allclose(cosine[positions[:, 1] > 25], 1, atol=1e-6)
    hidden = positions[:, 1] < -35
    np.testing.assert_array_equal(resteered[hidden], neighbours.nearest(positions)[hidden])
