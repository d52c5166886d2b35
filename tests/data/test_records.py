import json
import pickle

import numpy as np
import pytest

from jchgen import UserError
from jchgen.base import files
from jchgen.data import records
from jchgen.data.built_in import BUILT_IN_SITE
from jchgen.data.dataset import Recipe, concatenate, take
from jchgen.data.pipeline import Index
from jchgen.data.records import read_records, write_records
from jchgen.importers.opening import open_dataset

SHARDS = [np.s_[:4000], np.s_[4000:4000], np.s_[4000:]]  # the second is empty


@pytest.fixture
def samples(make_samples):
    return make_samples(4100)


@pytest.fixture
def recipe(site, samples):
    return Recipe(site, {"seed": 1}, 3, lambda shard: take(samples, SHARDS[shard]))


def test_rows_and_site_come_back_exactly(tmp_path, recipe, samples):
    assert write_records(tmp_path, recipe) == 4100
    dataset = read_records(tmp_path)
    assert dataset.info == recipe.info
    assert len(dataset.blocks) > len(SHARDS)
    np.testing.assert_equal(concatenate(dataset.blocks), samples)


def test_a_shard_stays_open_and_a_dataset_still_pickles(tmp_path, recipe, samples, monkeypatch):
    write_records(tmp_path, recipe)
    opened, reader = [], records.ArrayRecordReader
    monkeypatch.setattr(records, "ArrayRecordReader", lambda *x: opened.append(x) or reader(*x))
    concatenate((dataset := read_records(tmp_path)).blocks)
    assert len(opened) == 2 < len(dataset.blocks)
    np.testing.assert_equal(concatenate(pickle.loads(pickle.dumps(dataset)).blocks), samples)


@pytest.mark.parametrize("name", ["site.npz", "site.MAT", "site.h5"])
def test_a_folder_cannot_be_named_like_a_file(tmp_path, recipe, name):
    with pytest.raises(UserError, match="writes a dataset folder"):
        write_records(tmp_path / name, recipe)
    assert not (tmp_path / name).exists()


def test_an_interrupted_folder_is_no_dataset_and_resumes(tmp_path, recipe, samples):
    made = []

    def fails_once(shard):
        made.append(shard)
        if made == [0, 1, 2]:
            raise KeyboardInterrupt
        return recipe.make_shard(shard)

    fragile = Recipe(recipe.info, recipe.provenance, 3, fails_once)
    with pytest.raises(KeyboardInterrupt):
        write_records(tmp_path, fragile)
    with pytest.raises(UserError, match="unfinished"):
        read_records(tmp_path)
    write_records(tmp_path, fragile)
    assert made == [0, 1, 2, 2]
    np.testing.assert_equal(concatenate(read_records(tmp_path).blocks), samples)


def test_other_data_and_other_files_are_never_overwritten(tmp_path, recipe):
    write_records(tmp_path / "data", recipe)
    with pytest.raises(UserError, match="seed is 1 there and 2 here"):
        write_records(tmp_path / "data", Recipe(recipe.info, {"seed": 2}, 3, recipe.make_shard))
    with pytest.raises(UserError, match="not an empty folder"):
        write_records(tmp_path, recipe)


def test_two_writers_cannot_share_a_folder(tmp_path, recipe):
    with files.exclusive(tmp_path), pytest.raises(UserError, match="another command"):
        write_records(tmp_path, recipe)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:300_000]),
        lambda path: path.write_bytes(path.read_bytes()[:999] + b"flip" + path.read_bytes()[1003:]),
        lambda path: path.write_bytes(path.with_name("shard-00002.array_record").read_bytes()),
    ],
    ids=["missing", "empty", "truncated", "flipped bits", "swapped"],
)
def test_a_damaged_shard_is_named(tmp_path, recipe, damage):
    write_records(tmp_path, recipe)
    damage(tmp_path / "shard-00000.array_record")
    with pytest.raises(UserError, match="shard-00000"):
        Index(read_records(tmp_path))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "Upgrade jchgen"), ({"rows_per_record": 0}, "rows_per_record")],
)
def test_a_bad_manifest_is_explained(tmp_path, recipe, change, message):
    write_records(tmp_path, recipe)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(UserError, match=message):
        read_records(tmp_path)


def test_the_built_in_site_is_small_and_half_line_of_sight():
    assert sum(path.stat().st_size for path in BUILT_IN_SITE.iterdir()) < 5_000_000
    samples = concatenate(open_dataset(BUILT_IN_SITE).blocks)
    assert samples["channels"].shape == (2500, 4, 32)
    assert samples["los"].mean() == samples["los"][:200].mean() == 0.5
