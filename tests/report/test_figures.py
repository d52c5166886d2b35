"""Figures fit a journal's page."""

import io

import numpy as np
import pytest

import jchgen
from jchgen.data.dataset import Dataset, Timing
from jchgen.report.sheets import curve
from tests import yard

LABELS = [
    "Ours",
    "_A $very$ long name for a method, as folders often have one",
    "WWW-GAN",
    "μ-Flow",
]


def check(report, assert_legible):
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


def test_curves_differ_without_colour():
    styles = [curve(number, "") for number in range(12)]
    assert len({style["marker"] for style in styles}) == 12
    assert len({style["linestyle"] for style in styles[:5]}) == 5
