"""Figures fit a journal's page."""

import io
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import jchgen
from jchgen.base.bootstrap import Scores
from jchgen.data.dataset import Dataset, Timing
from jchgen.downstream.arms import Arm
from jchgen.downstream.estimation import Result
from jchgen.downstream.trial import Outcome
from jchgen.report import estimation
from jchgen.report.comparison import by_size
from jchgen.report.downstream import alignment, compression
from jchgen.report.sheets import curve
from jchgen.training.scoring import Name, Scored
from tests import yard

LABELS = [
    "Ours",
    "_A $very$ long name for a method, as folders often have one",
    "WWW-GAN",
    "μ-Flow",
]


def check(report, assert_legible):
    assert report.pictures
    for picture in report.pictures:
        for name, figure in {"whole": picture.figure, **picture.alone()}.items():
            assert_legible(figure, (picture.name, name))
        picture.figure.savefig(pdf := io.BytesIO(), format="pdf")
        assert b"/Type3" not in pdf.getvalue()
        assert b"/FontFile2" in pdf.getvalue()


@pytest.mark.parametrize("count", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_a_sites(blurred, assert_legible, count):
    lags = np.array([0, 0.125, 0.25, 10]) * yard.LIGHT / yard.SITE.carrier_hz
    where = (yard.positions(20, 1)[:, None] + np.outer(lags, [0.6, 0.8, 0])).reshape(-1, 3)
    columns = {"channels": yard.channels(where), "positions": where}
    test = Dataset.in_memory("walks", yard.SITE, columns)
    methods = {x: blurred(test.channels, 0.1 * n) for n, x in enumerate(LABELS[:count], 1)}
    report = jchgen.compare(test, methods, train=yard.dataset())
    assert list(report.figures) == ["maps", "beams", "delays", "match", "tracks", "checks"]
    check(report, assert_legible)


@pytest.mark.parametrize("count", [1, 4])
def test_a_forecasts(blurred, assert_legible, count):
    csi = blurred(np.exp(0.3j * np.arange(40))[None, :, None, None] * np.ones((2, 2)), 0.01, 6)[0]
    test = Dataset.in_memory("tones", Timing(), {"csi": csi})
    methods = {x: blurred(csi[:, 30:], 0.1 * n) for n, x in enumerate(LABELS[:count], 1)}
    check(jchgen.compare(test, methods), assert_legible)


def test_the_downstream_figures(assert_legible, site):
    rng, arms, names = np.random.default_rng(0), [], [f"runs/{x}" for x in LABELS]
    for size, name in zip((50, 200, 1000, 5000), names, strict=True):
        kinds = {"scarce real": "scarce", f"+ {name}": "generator", "+ random phase": "free"}
        group = f"{size:,} real samples of {name}"
        arms += [Arm(x, kind, group, size, np.ones(size), x) for x, kind in kinds.items()]
    arms.append(Arm("all real", "all", None, 10_000, np.ones(1), "all real"))
    data = SimpleNamespace(site=site, test={"channels": np.ones((3, 2, 8), np.complex64)})
    settings = {"seeds": 3, "steps": 1, "batch_size": 1, "total": 10_000}

    def scores():
        return dict.fromkeys(("nmse_db", "snr_db", "linear_snr_db"), rng.normal(-10, 3))

    references = {"MRT+MRC": scores(), "genie": scores()}
    for make, contests in ((compression, ("CRNet", "PCA")), (alignment, ("2", "8", "28"))):
        each = {x: {arm: [scores() for _ in range(3)] for arm in arms} for x in contests}
        check(make(Outcome(data, arms, each, references), settings), assert_legible)

    snrs, shares = [-10.0, 0.0, 20.0], [0.125, 0.25, 1.0]
    results = [
        Result(x, 0, x in names, {(a, b): rng.random(30) for a in snrs for b in shares})
        for x in (*names, "least squares", "OMP")
    ]
    check(estimation.make_report(results, {"snr_db": snrs, "observed": shares}, ""), assert_legible)


def test_the_curve_over_training_sizes(assert_legible):
    rows = np.random.default_rng(0).random(30)
    results = [
        Scored(
            names=Name.plain(label),
            scores={"all": Scores.of(partial(energy, rows / size**0.2), np.arange(30))},
            rows={},
            latency_ms=None,
            train_size=size,
        )
        for label in LABELS
        for size in (50, 200, 1000, 10_000)
    ]
    check(SimpleNamespace(pictures=by_size(results, "all", "energy")[1]), assert_legible)


def energy(rows, over):
    return {"energy": over.mean(rows)}


def test_curves_differ_without_colour():
    styles = [curve(number, "") for number in range(12)]
    assert len({style["marker"] for style in styles}) == 12
    assert len({style["linestyle"] for style in styles[:5]}) == 5
