import itertools

import numpy as np
import pytest

import jchgen
from jchgen.site.coverage import Coverage
from jchgen.site.site_map import SiteMap


@pytest.fixture(scope="module")
def coverage(site, make_samples):
    """Streets around a block that spans 15 to 85 m."""
    places = np.random.default_rng(0).uniform(0, 100, (600, 2))
    places = places[(abs(places - 50) > 35).any(axis=1)][:200]
    return Coverage(SiteMap.fit(site, [make_samples(200) | {"positions": places}]))


def draw(coverage, first, count):
    return coverage._map.to_user(coverage.draw(5, first, count))


def test_drawn_positions_stay_in_the_streets(coverage):
    drawn = draw(coverage, 0, 5000)
    assert (abs(drawn - 50) < 35).all(axis=1).mean() < 0.005
    assert len(np.unique(drawn, axis=0)) == 5000
    assert not coverage.is_far(drawn).any()
    np.testing.assert_array_equal(draw(coverage, 990, 10), drawn[990:1000])


def test_the_inside_of_the_block_is_far_and_the_streets_are_not(coverage):
    assert coverage.is_far(np.array([[50.0, 50], [300, 5]])).all()
    street = np.column_stack([np.linspace(0, 100, 200), np.full(200, 7.0)])
    assert not coverage.is_far(street).any()


def test_drawn_positions_fill_their_triangles_evenly(site, make_samples):
    """Each of the six corners of a hexagon has the other five as its neighbours."""
    corners = 10 * np.exp(2j * np.pi * np.arange(6) / 6)
    places = np.column_stack([corners.real, corners.imag])
    drawn = draw(Coverage(SiteMap.fit(site, [make_samples(6) | {"positions": places}])), 0, 100_000)
    # A uniform point of a triangle has the second moment (Σ|v|² + |Σv|²) / 12.
    triangles = np.array(list(itertools.combinations(corners, 3)))
    expected = np.mean((abs(triangles) ** 2).sum(1) + abs(triangles.sum(1)) ** 2) / 12
    assert (drawn**2).sum(axis=1).mean() == pytest.approx(expected, rel=0.01)
    np.testing.assert_allclose(drawn.mean(axis=0), 0, atol=0.05)


@pytest.mark.parametrize("corner", [(48.137, 11.575), (-33.868, 151.209)])
def test_sampling_refuses_latitude_and_longitude(site_run, corner):
    """As metres, the first lie within the site and the second outside it."""
    model = jchgen.load(site_run)
    degrees = model.draw_positions(30) / (111_000, 74_000, 1) + (*corner, 0)
    with pytest.raises(jchgen.UserError, match="latitude and longitude"):
        model.sample(degrees)
    assert model.sample(degrees, as_given=True).shape == (30, 2, 8)


def test_a_patch_of_a_few_centimetres_is_in_metres(site_run):
    model = jchgen.load(site_run)
    patch = np.linspace((48.137, 11.575, 1.5), (48.157, 11.595, 1.5), 30)
    assert model.sample(patch).shape == (30, 2, 8)
