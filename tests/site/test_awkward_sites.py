"""Floors, strays, snapshots and an outage, all in one narrowband site."""

import contextlib
import io

import numpy as np
import pytest

import jchgen
from jchgen.data.dataset import Dataset, gain_db
from jchgen.radio.steering import direct_path

FLOOR_M, STOP = 3.2, np.array([40.0, -10.0, 1.5])
SNAPSHOTS, LOST, STRAY = np.s_[:10], [20, 40], 60
SHADOW_Y = 25


def upstairs(where):
    return where[:, 2] > 3


def channels(site, where):
    loss = np.where(upstairs(where), 0.1, 1)[:, None, None]
    return (1e-3 * loss * direct_path(site, where - site.bs_position)).astype(np.complex64)


def snapshots(site):
    """Ten that are easily told apart."""
    return channels(site, np.array([(40, y, z) for y in (-60, -20, 0, 20, 60) for z in (-25, 2.9)]))


def users(count, seed):
    rng = np.random.default_rng(seed)
    where = rng.uniform((10, -50, 1.5), (80, 50, 1.5), (count, 3))
    where[:, 2] += FLOOR_M * rng.integers(2, size=count)
    return where


@pytest.fixture(scope="module")
def trained(site, tmp_path_factory):
    where = users(300, 0)
    where[SNAPSHOTS] = STOP + np.random.default_rng(0).normal(size=(10, 3)) * 0.02
    where[LOST, 1], where[STRAY] = (-30, -20), (40_000, 0, 1.5)
    made = channels(site, where) * (where[:, 1, None, None] < SHADOW_Y)
    made[SNAPSHOTS] = snapshots(site)
    made[LOST] = 0
    dataset = Dataset.in_memory("site", site, {"channels": made, "positions": where})
    run = tmp_path_factory.mktemp("runs") / "awkward"
    with contextlib.redirect_stderr(said := io.StringIO()):
        jchgen.fit(dataset, run, holdout=0)
    return run, jchgen.load(run), said.getvalue()


def test_users_that_are_left_out_are_named(trained):
    _, model, said = trained
    assert "far outside the site, as without a position fix: row 60 " in said
    assert "lost measurements: rows 20, 40 " in said
    assert model.site_map.span.max() < 100


def test_floors_are_not_blended(site, trained):
    where = users(200, 1)
    where = where[(where[:, 1] < 15) & (np.linalg.norm(where - STOP, axis=1) > 15)]
    excess = gain_db(trained[1].sample(where, draws=4), 2) - gain_db(channels(site, where))[:, None]
    for floor in (upstairs(where), ~upstairs(where)):
        assert abs(excess[floor].mean()) < 1
    heights = trained[1].draw_positions(500)[:, 2]
    assert (np.minimum(abs(heights - 1.5), abs(heights - 1.5 - FLOOR_M)) < 0.1).all()


def test_each_snapshot_of_a_stop_is_drawn(site, trained):
    drawn = trained[1].sample(STOP[None], draws=2000)[0]
    shares = (
        np.bincount(abs(np.einsum("dub,sub->ds", drawn, snapshots(site).conj())).argmax(1)) / 2000
    )
    # Two of them also count the draws from the stop's neighbours.
    assert 0.02 < shares.min() <= shares.max() < 0.25


def test_draws_are_zeros_in_an_outage_and_count_gives_served_users(jchgen_command, trained):
    run, model, _ = trained
    where = users(400, 2)
    silent, shadow = ~model.sample(where, draws=4).any(axis=(2, 3)), where[:, 1] > SHADOW_Y
    assert silent[shadow].mean() > 0.85
    assert silent[~shadow].mean() < 0.08
    assert model.sample(where, served=True).any(axis=(1, 2)).all()
    jchgen_command("sample", run, "--count", 400, "--out", "out.npz")
    assert np.load("out.npz")["channels"].any(axis=(1, 2)).all()


def test_convert_keeps_the_users_who_mark_an_outage(site, tmp_path):
    where = users(4, 0) * [[1], [1], [1], [0]]
    made = channels(site, where) * np.array([1, 1, 0, 0], "f4")[:, None, None]
    jchgen.save(
        Dataset.in_memory("x", site, {"channels": made, "positions": where}), tmp_path / "x"
    )
    np.testing.assert_array_equal(jchgen.read(tmp_path / "x").arrays()["channels"], made[:3])
