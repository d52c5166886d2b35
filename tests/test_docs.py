"""The manual's Python examples run."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from jchgen.cli.train import load_config

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(page):
    return re.search(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_generate(site_run):
    shutil.copytree(site_run, "runs/site")
    exec(example("generate.md"), names := {})
    assert names["channels"].shape == (1000, 4, 2, 8)
    assert names["on_device"].shape == (1000, 2, 8)


def test_predict():
    np.savez("history.npz", csi=np.ones((1, 30, 16, 16), np.complex64))
    exec(example("predict.md"), names := {})
    assert names["on_device"].shape == (1, 4, 10, 16, 16)
    np.testing.assert_array_equal(names["ahead"], names["best_guess"][0])


def test_training():
    Path("mine.py").write_text(example("training.md"))
    assert load_config("mine.py").method.kind == "flow_matching"
