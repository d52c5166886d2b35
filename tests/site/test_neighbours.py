import chex
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jchgen.site import neighbours
from jchgen.site.flow import CANDIDATES
from jchgen.site.neighbours import Lookup, NeighbourSearch, nearest_rows


def crowd_and_countryside(seed):
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.normal(size=(500, 3)) * (x, x, 0) for x in (0.1, 100)])


def test_the_search_skips_the_nearest_and_repeats_the_farthest():
    search = NeighbourSearch(np.array([[0.0, 0], [3, 4], [6, 8]]))
    found = search.nearest(np.zeros((1, 2)), count=3, skip=1)
    chex.assert_trees_all_equal(found, (np.array([[5.0, 10, 10]]), np.array([[1, 2, 2]])))
    assert search.spacing().tolist() == [10, 5, 10]


def test_the_lookup_holds_the_nearest_user_at_any_density():
    places, asked = map(crowd_and_countryside, range(2))
    near = jax.jit(Lookup.near)(Lookup.fit(places, 12), asked)
    chex.assert_shape(near, (1000, 12))
    assert (near == cdist(asked, places).argmin(axis=1)[:, None]).any(axis=1).mean() > 0.99


def test_a_user_is_its_own_nearest_at_any_density():
    places, asked = map(crowd_and_countryside, range(2))
    lookup, nearest = Lookup.fit(places, CANDIDATES), jax.jit(Lookup.nearest)
    np.testing.assert_array_equal(nearest(lookup, places, places), np.arange(1000))
    assert (nearest(lookup, places, asked) == cdist(asked, places).argmin(axis=1)).mean() > 0.97


def test_with_more_users_than_probes_all_of_the_site_is_served(monkeypatch):
    monkeypatch.setattr(neighbours, "DEPTHS", (8, 8))
    monkeypatch.setattr(neighbours, "MOST_PROBED_PLACES", 2**7)
    places = np.linspace((0, 0, 0), (100, 0, 0), 2000)
    found = jax.jit(Lookup.nearest)(Lookup.fit(places, CANDIDATES), places, places)
    assert abs(places[found] - places).max() < 1


@pytest.mark.parametrize("cells", [(8, 4, 2), (1, 16, 1), (1, 1, 1)])
def test_a_stored_grid_gives_the_same_rows_as_a_tree(cells):
    rng, span = np.random.default_rng(0), np.array([80.0, 30, 7]) * (np.array(cells) > 1)
    grid = rng.permutation(np.prod(cells)).reshape(cells)
    shares = rng.integers(-8, 41, (500, 3)) / 32  # within cells, on their borders, and outside
    expected = grid[*np.clip(shares * cells, 0, np.array(cells) - 1).astype(int).T]
    found = jax.jit(Lookup.near)(Lookup.of_grid(grid, span), (shares - 0.5) * span)
    np.testing.assert_array_equal(found[:, 0], expected)


def test_a_user_never_learns_from_its_own_place():
    places = np.random.default_rng(0).normal(size=(20, 3)).repeat(30, axis=0)
    rows = nearest_rows(places, places, 12, leave_own_out=True)
    assert not (rows // 30 == np.arange(600)[:, None] // 30).any()
