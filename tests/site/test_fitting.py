"""What site training settles before its first update."""

import tracemalloc
from dataclasses import replace
from pathlib import Path
from unittest import mock

import chex
import numpy as np
import pytest

import jchgen
from jchgen.data.dataset import Dataset
from jchgen.data.outputs import Output
from jchgen.radio.panels import Panel, Site
from jchgen.site import training
from jchgen.site.coverage import Coverage
from jchgen.site.family import SiteFamily
from jchgen.site.site_map import SiteMap
from jchgen.site.synthesis import synthesise


def test_the_map_has_all_training_users_though_the_copy_has_few(
    tmp_path, monkeypatch, site, make_samples, small_config
):
    monkeypatch.setattr(training, "COPY_BYTES", 10 * 2 * 8 * 8)
    samples, config = make_samples(300), replace(small_config, steps=1, holdout=0.0)
    training.train(config, Dataset.in_memory("site", site, samples), tmp_path)
    model = jchgen.load(tmp_path)
    assert len(np.load(tmp_path / "train.npz")["channels"]) == 10
    assert len(model.site_map.places) == 300
    assert not model.is_far(samples["positions"]).any()
    gains = np.sqrt((abs(samples["channels"]) ** 2).mean(axis=(1, 2)))
    np.testing.assert_allclose(np.sort(model.site_map.gain), np.sort(gains), rtol=1e-5)


def test_the_map_is_fitted_without_holding_the_channels():
    site, rng = Site(Panel(16, 16), Panel(4, 4)), np.random.default_rng(0)
    blocks = (
        {"channels": np.ones((32, 16, 256), np.complex64), "positions": 99 * rng.random((32, 2))}
        for _ in range(128)
    )
    tracemalloc.start()
    site_map = SiteMap.fit(site, blocks)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(site_map.places) == 4096
    assert peak < 2**25  # of 2²⁷ bytes of channels


def test_a_new_run_reads_nothing_back_and_a_resumed_one_fits_nothing(
    tmp_path, site, make_samples, small_config
):
    dataset = Dataset.in_memory("site", site, make_samples(50))
    config, families = replace(small_config, validations=0), []

    def objective(family, *_):
        families.append(family)
        raise KeyboardInterrupt

    for forbidden in ("read", "fit"):
        with (
            mock.patch.object(SiteFamily, forbidden, side_effect=AssertionError),
            mock.patch("jchgen.site.flow.FlowFamily.objective", objective),
            pytest.raises(KeyboardInterrupt),
        ):
            training.train(config, dataset, tmp_path)
    fitted, read = families
    chex.assert_trees_all_equal(fitted.fitted, read.fitted, strict=True)


def test_random_positions_are_drawn_once(tmp_path):
    model = jchgen.load(Path(__file__).parents[1] / "released/format2/site_fast")
    out = tmp_path / "out.npz"
    with mock.patch.object(Coverage, "draw", autospec=True, side_effect=Coverage.draw) as draw:
        synthesise(model, 16, Output(out), draws=2, steps=None, seed=1)
    assert draw.call_count == 1
    made = np.load(out)
    np.testing.assert_array_equal(made["positions"], model.draw_positions(16, seed=1))
    expected = model.sample(made["positions"], draws=2, seed=1)
    np.testing.assert_allclose(made["channels"], expected, atol=1e-5 * abs(expected).max())
