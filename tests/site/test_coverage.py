import numpy as np
import pytest

from jchgen.site.coverage import Coverage
from jchgen.site.site_map import SiteMap


@pytest.fixture(scope="module")
def coverage(site, make_samples):
    """Streets around a block that spans 15 to 85 m."""
    places = np.random.default_rng(0).uniform(0, 100, (600, 2))
    places = places[(abs(places - 50) > 35).any(axis=1)][:200]
    return Coverage(SiteMap.fit(site, make_samples(200) | {"positions": places}))


def test_drawn_positions_stay_in_the_streets(coverage):
    drawn = coverage.draw_positions(5000, seed=5, first=0)
    assert (abs(drawn - 50) < 35).all(axis=1).mean() < 0.005
    assert len(np.unique(drawn, axis=0)) == 5000
    assert not coverage.is_far(drawn).any()
    np.testing.assert_array_equal(coverage.draw_positions(10, seed=5, first=990), drawn[990:1000])


def test_the_inside_of_the_block_is_far_and_the_streets_are_not(coverage):
    assert coverage.is_far(np.array([[50.0, 50], [300, 5]])).all()
    street = np.column_stack([np.linspace(0, 100, 200), np.full(200, 7.0)])
    assert not coverage.is_far(street).any()
