"""Several BSs as one site."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Dataset, gain_db
from jchgen.radio.antenna_order import to_order
from jchgen.radio.panels import Panel, Site, Station
from jchgen.radio.paths import Paths, response
from jchgen.radio.subcarriers import even_grid
from jchgen.site.neighbours import NeighbourSearch
from tests import yard

MASTS = np.array([[0.0, 0, 8], [50, 0, 8], [0, 40, 8], [50, 40, 8]])


def site_of(panel, masts, subcarriers=24):
    stations = tuple(Station(tuple(x)) for x in masts.tolist())
    grid = even_grid(subcarriers, 2e6) if subcarriers else None
    return Site(panel, Panel(1, 1), carrier_hz=1e9, subcarriers_hz=grid, stations=stations)


def users(site, count, seed):
    """Each BS reaches a user directly and off a wall at y = 70."""
    where, links = np.random.default_rng(seed).uniform((10, 5, 1.5), (40, 35, 1.5), (count, 3)), []
    for one in site.each_bs():
        images = np.array(one.bs_position) * [[1, 1, 1], [1, -1, 1]] + [[0, 0, 0], [0, 140, 0]]
        lengths = np.linalg.norm(rays := where[:, None] - images, axis=-1)
        gains = np.exp(-2j * np.pi * site.carrier_hz * lengths / yard.LIGHT) / lengths
        rays /= lengths[..., None]
        paths = Paths(
            gains[..., None, None], -rays, rays * [[1, 1, 1], [1, -1, 1]], lengths / yard.LIGHT
        )
        links.append(
            response(paths, one.panels, site.subcarriers_hz and np.array(site.subcarriers_hz))
        )
    return {"channels": np.concatenate(links, axis=2).astype(np.complex64), "positions": where}


@pytest.mark.parametrize("out", ["site.npz", "site.mat", "folder"])
def test_files_keep_the_stations_and_each_panels_order(tmp_path, out):
    site = site_of(Panel(2, 3), MASTS[:2])
    given = users(site, 20, 0)
    theirs = np.concatenate(
        [to_order(site.each_bs()[0], x, "deepmimo") for x in np.split(given["channels"], 2, 2)], 2
    )
    flags = {"bs_panel": (2, 3), "bs_count": 2, "bs_position": MASTS[:2], "carrier_hz": 1e9}
    flags |= {"antenna_order": "deepmimo", "subcarriers_hz": site.subcarriers_hz}
    jchgen.save(jchgen.from_arrays(theirs, given["positions"], **flags), tmp_path / out)
    dataset = jchgen.read(tmp_path / out)
    assert dataset.info == replace(site, antenna_order="deepmimo")
    np.testing.assert_array_equal(dataset.arrays("sionna")["channels"], given["channels"])
    np.testing.assert_array_equal(dataset.arrays()["channels"], theirs)


def test_transmitters_become_stations_and_mistakes_are_named():
    site = site_of(Panel(1, 4), MASTS[:2], 0)
    given = users(site, 20, 0)
    arrays = given["channels"].reshape(20, 1, 2, 4), given["positions"]
    flags = {"axes": "user ue transmitter bs", "bs_panel": (1, 4), "antenna_order": "sionna"}
    dataset = jchgen.from_arrays(*arrays, bs_count=2, **flags)
    np.testing.assert_array_equal(dataset.arrays()["channels"], given["channels"])
    with pytest.raises(UserError, match="for each of 2 BSs"):
        jchgen.from_arrays(*arrays, bs_count=2, bs_position=MASTS[0], **flags)
    for count, message in ((3, "no multiple of bs_count 3"), (None, "--bs-count 2")):
        with pytest.raises(UserError, match=message):
            jchgen.from_arrays(*given.values(), bs_count=count, bs_panel=(1, 4))


@pytest.mark.slow
@pytest.mark.parametrize("subcarriers", [24, 0])
def test_a_distributed_array_is_guessed_better_than_by_the_nearest_user(tmp_path, subcarriers):
    site = site_of(Panel(1, 1), MASTS, subcarriers)
    train, test = users(site, 150, 0), users(site, 100, 1)
    model = jchgen.fit(Dataset.in_memory("array", site, train), tmp_path, holdout=0)
    nearest = NeighbourSearch(train["positions"]).nearest(test["positions"])[1][:, 0]
    ours, copied = (
        yard.match(test["channels"], x).mean()
        for x in (model.best_guess(test["positions"]), train["channels"][nearest])
    )
    assert ours > (0.95 if subcarriers else copied)


@pytest.mark.slow
def test_a_weak_bs_that_hears_only_some_users(jchgen_command):
    site = site_of(Panel(2, 4), MASTS[:2])
    train, test = users(site, 80, 0), users(site, 60, 1)
    for each in (train, test):
        each["channels"][:, :, 8:] *= np.float32(1e-3) * (
            each["positions"][:, 0, None, None, None] > 25
        )
    model = jchgen.fit(Dataset.in_memory("two", site, train), "run", holdout=0)
    drawn, x = model.sample(test["positions"]), test["positions"][:, 0]
    assert np.median(yard.match(test["channels"][:, :, :8], drawn[:, :, :8])) > 0.9
    weak = test["channels"][x > 29, :, 8:], drawn[x > 29, :, 8:]
    assert np.median(yard.match(*weak)) > 0.85
    assert abs(np.median(gain_db(weak[0]) - gain_db(weak[1]))) < 1
    assert np.median(abs(drawn[x < 21, :, 8:])) < 0.01 * np.median(abs(weak[0]))

    jchgen.save(Dataset.in_memory("test", site, test), "test.npz")
    jchgen_command("inspect", "test.npz", "--out", "site.png")
    jchgen_command("evaluate", "run", "--data", "test.npz", "--draws", 2, "--out", "report")
    assert json.loads(Path("report/metrics.json").read_text())["runs"]["run"]["all"]["match"] > 0.8
