"""Methods that are not jchgen's, and a check that a figure can be read."""

import itertools

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from jchgen.data.dataset import Dataset
from jchgen.report.sheets import styled


@pytest.fixture(scope="session")
def users(site, make_samples):
    """For training, and for testing."""
    return [Dataset.in_memory("users", site, make_samples(n, n)) for n in (30, 120)]


@pytest.fixture(scope="session")
def blurred():
    def draws(truth, level, count=4, seed=0):
        white = np.random.default_rng(seed).normal(size=(len(truth), count, *truth.shape[1:], 2))
        size = abs(truth).max(axis=tuple(range(1, truth.ndim)), keepdims=True)
        return (truth[:, None] + level * size[:, None] * (white @ [1, 1j])).astype(np.complex64)

    return draws


@pytest.fixture
def assert_legible(monkeypatch):
    drawn, draw = {}, Text.draw

    def spy(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn[text] = text.get_window_extent(renderer).padded(-1)

    monkeypatch.setattr(Text, "draw", spy)

    def check(figure, name):
        assert figure.get_figwidth() in (3.5, 7.16)
        with styled():
            FigureCanvasAgg(figure).draw()
            figure.set_layout_engine("none")
            drawn.clear()
            figure.canvas.draw()
        for text, box in drawn.items():
            assert all(figure.bbox.contains(*corner) for corner in box.corners()), (name, text)
        for (a, first), (b, second) in itertools.combinations(drawn.items(), 2):
            assert not first.overlaps(second), (name, a, b)

    return check
