"""The default model, on a site of mirror images whose channels have a closed form."""

from contextlib import closing
from pathlib import Path

import chex
import numpy as np
import pytest

import jchgen
from jchgen.data.dataset import Dataset
from jchgen.data.pipeline import Index
from jchgen.radio.panels import OUR_ORDER, Panel, Site
from jchgen.radio.paths import Paths, response
from jchgen.site.evaluation import metrics, novelty
from jchgen.site.evaluation.baselines import Neighbours
from jchgen.site.twin.atlas import survey

STORED_RUN = Path(__file__).parents[1] / "released/format2/site_fast"
SITE = Site(Panel(4, 8), Panel(2, 2), (0.0, 0.0, 12.0), (20.0, 5.0, 0.0))
BARE = Site(SITE.bs_panel, SITE.ue_panel)
IMAGE = np.array([0.0, 90.0, 12.0])  # in the wall y = 45


def street(count, seed, turned=False):
    rng = np.random.default_rng(seed)
    positions = rng.uniform((10, -40, 1.5), (80, 40, 1.5), (count, 3))
    channels = 0
    for source, mirror, loss in ((SITE.bs_position, 1, 1.0), (IMAGE, -1, 0.8)):
        distance = np.linalg.norm(positions - source, axis=1, keepdims=True)
        direction = (positions - source) / distance
        departure = SITE.in_bs_axes(direction * (1, mirror, 1))
        arrival = rng.normal(size=(count, 3)) if turned else -direction
        gain = loss * np.exp(2j * np.pi * rng.random((count, 1))) / distance
        path = Paths(gain[..., None, None], arrival[:, None], departure[:, None])
        channels = channels + response(path, SITE.panels)
    return {"channels": (1e-9 * channels).astype(np.complex64), "positions": positions}


def test_the_bs_and_its_image_are_found_from_the_channels_alone():
    samples = street(100, 0)
    _, sources = survey(BARE, None, samples["positions"], samples["channels"], 8)
    # A planar array cannot tell front from back, but here all users are on one side.
    np.testing.assert_allclose(sources.places[:2], [SITE.bs_position, IMAGE], atol=1.5)


def test_a_survey_gives_the_traits_that_the_shipped_weights_learned_from():
    stored, dataset = (
        jchgen.load(STORED_RUN).family.tables.users,
        jchgen.read(STORED_RUN / "train.npz"),
    )
    site, samples = dataset.info, dataset.arrays(OUR_ORDER)
    bs_place = site.bs_position - (samples["positions"][0] - stored.place[0])
    users, _ = survey(site, bs_place, stored.place, samples["channels"], stored.source.shape[1])
    chex.assert_trees_all_equal_shapes_and_dtypes(users, stored)
    # These channels have one path. The others are found in rounding noise.
    np.testing.assert_allclose(users.traits[:, 0], stored.traits[:, 0], atol=2e-3)


def test_examples_point_to_their_nearest_others_in_one_atlas():
    family, index = jchgen.load(STORED_RUN).family, Index(jchgen.read(STORED_RUN / "train.npz"))
    _, feed, _ = family.objective(index, np.arange(len(index.usable)))
    with closing(feed.rounds(0)) as rounds:
        batch = {name: np.asarray(x)[0] for name, x in next(rounds).items()}
    chex.assert_shape(batch["neighbours"], (len(batch["local"]), family.config.neighbours))
    chex.assert_trees_all_equal(batch["users.rest"], family.tables.users.rest)
    distances = np.linalg.norm(batch["local"][:, None] - batch["users.place"], axis=-1)
    others = distances.argsort(axis=1)[:, 1 : family.config.neighbours + 1]
    np.testing.assert_array_equal(batch["neighbours"], others)


@pytest.mark.slow
@pytest.mark.parametrize("turned", [False, True], ids=["upright UEs", "UEs at random"])
def test_without_geometry_it_beats_the_baselines_that_have_it(tmp_path, turned):
    train, test = street(100, 0, turned), street(300, 1, turned)
    model = jchgen.fit(Dataset.in_memory("street", BARE, train), tmp_path, holdout=0)
    neighbours = Neighbours(SITE, train)
    generated = model.sample(test["positions"], draws=8)
    ours, drawn, nearest = (
        metrics.summarise(metrics.per_channel(SITE, test["channels"], draws))
        for draws in (
            generated,
            neighbours.drawn(test["positions"], 8, (0,)),
            neighbours.nearest(test["positions"])[:, None],
        )
    )
    assert ours["energy"] < 0.8 * drawn["energy"]
    assert ours["cosine"] > nearest["cosine"]
    assert ours["gain_error_db"] < nearest["gain_error_db"]
    assert ours["rank_w1"] < 0.06
    assert 0.85 < ours["gain_coverage"] < 1.15
    made, real = (
        novelty.distance_to_nearest(x, train["channels"])
        for x in (generated[:, 0], test["channels"])
    )
    assert novelty.copying(made, real)["novelty"] > 0.5


@pytest.mark.slow
def test_a_few_samples_at_one_place_are_enough_to_run(tmp_path):
    samples = street(3, 0) | {"positions": np.ones((3, 3))}
    model = jchgen.fit(Dataset.in_memory("spot", BARE, samples), tmp_path, holdout=0, steps=60)
    channels = model.sample([[1.0, 1, 1], [500, 0, 1]], draws=3)
    assert np.isfinite(channels).all()
    assert channels.all()
