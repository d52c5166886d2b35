import numpy as np
import pytest

from jchgen.data.places import is_stray, number_places
from jchgen.data.split import split_by_position

USERS = np.random.default_rng(0).uniform((0, 0, 1.5), (200, 150, 1.5), (100, 3))


def jittered(places, snapshots, jitter_m):
    noise = np.random.default_rng(1).normal(size=(len(places) * snapshots, 3))
    return places.repeat(snapshots, axis=0) + jitter_m * noise


@pytest.mark.parametrize("jitter_m", [0, 0.02, 0.15])
def test_a_stop_is_one_place_and_stays_on_one_side_of_the_split(jitter_m):
    where = jittered(USERS, 5, jitter_m)
    place = number_places(where).reshape(100, 5)
    assert (place == place[:, :1]).all(axis=1).mean() > 0.97
    assert len(np.unique(place[:, 0])) >= 98
    split = split_by_position(where, np.ones(500, bool), 0.2, None, 0)
    assert not {*place.flat[split.train]} & {*place.flat[split.test], *place.flat[split.validation]}


def test_one_long_stop_among_plain_users_is_one_place():
    place = number_places(np.vstack([USERS[1:], jittered(USERS[:1], 30, 0.02)]))
    assert len({*place[99:]}) == 1
    assert len({*place}) == 100


@pytest.mark.parametrize(
    "where",
    [
        np.random.default_rng(0).uniform(0, 100, (5000, 2)),
        np.column_stack([np.arange(4000) * 0.02, np.zeros(4000)]),
        np.indices((30, 30)).reshape(2, -1).T * 0.1,
    ],
    ids=["scattered", "route", "grid"],
)
def test_plain_users_keep_their_own_places(where):
    assert len({*number_places(where)}) == len(where)
    assert not is_stray(where).any()


def test_only_lone_far_positions_are_strays():
    no_fix, village = np.tile([[9e5, 0, 0]], (7, 1)), USERS[:8] / 4 + (3000, 0, 0)
    where = np.vstack([USERS, village, [[40_000, 0, 1.5]], no_fix])
    np.testing.assert_array_equal(np.flatnonzero(is_stray(where)), np.arange(108, 116))
