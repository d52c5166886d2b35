from itertools import islice

import numpy as np
import pytest

from jchgen import UserError
from jchgen.data import pipeline
from jchgen.data.dataset import Dataset, cut
from jchgen.data.pipeline import ROUND_STEPS, Feed, Index

ROWS = np.flatnonzero(np.arange(1000) % 5 > 0)


@pytest.fixture
def samples(make_samples):
    samples = make_samples(1000)
    samples["positions"][:, 0] = np.arange(1000)
    return samples


@pytest.fixture(params=[True, False], ids=["resident", "streamed"])
def feed(request, site, samples, monkeypatch):
    if not request.param:
        monkeypatch.setattr(pipeline, "RESIDENT_BYTES", 0)
    feed = Feed(Index(Dataset("site", site, cut(samples, 50))), ROWS, dict, batch_size=4, seed=3)
    assert feed.resident == request.param
    return feed


def row_numbers(rounds):
    return np.array([batches["positions"][..., 0] for batches in rounds], int)


def test_only_training_rows_come_and_they_come_evenly(feed, samples):
    rounds = list(islice(feed.rounds(0), 60))
    rows = row_numbers(rounds)
    assert rows.shape == (60, ROUND_STEPS, 4)
    np.testing.assert_array_equal(rounds[0]["channels"], samples["channels"][rows[0]])
    seen, counts = np.unique(rows, return_counts=True)
    np.testing.assert_array_equal(seen, ROWS)
    assert counts.std() < 0.2 * counts.mean()


def test_a_feed_resumes_at_any_round(feed):
    unbroken = row_numbers(islice(feed.rounds(0), 5))
    np.testing.assert_array_equal(row_numbers(islice(feed.rounds(3), 2)), unbroken[3:])
    assert not np.array_equal(unbroken[0], unbroken[1])


@pytest.mark.parametrize("resident_bytes", [2**30, 0])
def test_tables_are_sent_once_and_come_whole(site, samples, monkeypatch, resident_bytes):
    monkeypatch.setattr(pipeline, "RESIDENT_BYTES", resident_bytes)
    table = np.arange(7, dtype=np.float32)
    feed = Feed(Index(Dataset("site", site, cut(samples, 50))), ROWS, dict, 4, 3, {"table": table})
    first, second = islice(feed.rounds(0), 2)
    assert first["table"] is second["table"]
    np.testing.assert_array_equal(first["table"], [table])


def test_the_fingerprint_follows_the_values_and_not_the_blocks(site, samples):
    def fingerprint(rows):
        return Index(Dataset("site", site, cut(samples, rows))).fingerprint

    before = fingerprint(50)
    assert fingerprint(333) == before
    samples["channels"][777, 0, 0] *= 2
    assert fingerprint(50) != before


def test_a_non_finite_value_is_named_by_its_row(site, samples):
    samples["channels"][777, 1, 2] = np.inf
    with pytest.raises(UserError, match=r"site: channels .* row 777"):
        Index(Dataset("site", site, cut(samples, 50)))
