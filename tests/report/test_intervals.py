"""95% intervals hold the true value about that often."""

from functools import partial

import numpy as np
import pytest

from jchgen import UserError
from jchgen.base.bootstrap import EXACT, Scores
from jchgen.data.dataset import Timing, take
from jchgen.forecast.evaluation import metrics as forecast_metrics
from jchgen.forecast.evaluation.sequences import Sequences
from jchgen.site.evaluation import metrics

TRIALS = 400


def coverage(summarise, population, rows, names, copies=1):
    rng, true = np.random.default_rng(0), summarise(population, EXACT)
    held, count = [], len(next(iter(population.values())))
    for _ in range(TRIALS):
        sample = take(population, rng.integers(count, size=rows).repeat(copies))
        found = Scores.of(partial(summarise, sample), np.arange(rows).repeat(copies)).intervals
        held.append([found[name][0] <= true[name] <= found[name][1] for name in names])
    return dict(zip(names, np.mean(held, axis=0), strict=True))


@pytest.mark.slow
def test_a_sites_scores(site, make_samples, blurred):
    truth = blurred(make_samples(5000)["channels"], 0.3, 1, seed=1)[:, 0]
    population = metrics.per_channel(site, truth, blurred(truth, 0.5))
    names = "energy", "cosine", "gain_error_db", "top1_beam", "rank_w1", "cosine_p50"
    found = coverage(metrics.summarise, population, 60, names)
    assert found == pytest.approx(dict.fromkeys(names, 0.95), abs=0.03)


def test_the_nmse_of_40_sequences_whose_errors_differ_by_4_db():
    rng = np.random.default_rng(1)
    truth, error = rng.normal(size=(2, 20_000, 2, 2, 2, 2)) @ [1, 1j]
    guess = truth + 0.2 * error * 10 ** (rng.normal(0, 4, (20_000, 1, 1, 1)) / 20)
    population = forecast_metrics.per_frame(truth, guess[:, None], np.ones(len(truth)))
    found = coverage(forecast_metrics.overall, population, 40, ("nmse_db", "sgcs", "rate"))
    assert found == pytest.approx(dict.fromkeys(found, 0.95), abs=0.03)


@pytest.mark.parametrize(("rows", "copies"), [(30, 5), (700, 1)], ids=["snapshots", "pooled"])
def test_a_mean_and_a_distance_that_is_truly_zero(rows, copies):
    def summarise(x, over):
        return {"mean": over.mean(x["a"]), "a_w1": over.wasserstein(x["a"], x["b"])}

    a = np.random.default_rng(2).normal(size=10_000)
    found = coverage(summarise, {"a": a, "b": a[::-1]}, rows, ("mean", "a_w1"), copies)
    assert found == pytest.approx({"mean": 0.95, "a_w1": 0.95}, abs=0.03)


def test_pairing_removes_what_the_rows_share():
    rows, noise = np.random.default_rng(0).normal(size=(2, 400))
    a, b = (
        Scores.of(lambda over, x=x: {"x": over.mean(x)}, np.arange(400))
        for x in (rows, rows + 1 + noise / 10)
    )
    assert np.ptp(a.intervals["x"]) == pytest.approx(2 * 1.96 / 20, rel=0.15)
    assert np.ptp(b.minus(a).intervals["x"]) == pytest.approx(2 * 1.96 / 200, rel=0.15)
    with pytest.raises(UserError, match="not of the same rows"):
        a.minus(few := Scores.of(lambda over: {"x": over.mean(rows[:4])}, np.arange(4)))
    assert not few.intervals


def test_windows_that_overlap_are_resampled_together():
    frames = np.arange(1, 301, dtype=np.complex64).reshape(-1, 1, 1)
    overlapping, apart = (
        np.array([frames[at : at + 8] for at in range(0, 24 * step, step)]) for step in (2, 8)
    )
    assert Sequences(Timing(), 6, overlapping).units.tolist() == [0] * 8 + [1] * 8 + [2] * 8
    assert Sequences(Timing(), 6, apart).units.tolist() == list(range(24))
