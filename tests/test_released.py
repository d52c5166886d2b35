"""What earlier releases stored still opens. The files in released/ are never regenerated."""

import shutil
from pathlib import Path

import numpy as np

import jchgen
from jchgen.tasks import train

FORMAT_1 = Path(__file__).parent / "released/format1"


def test_format_1(tmp_path, capsys):
    expected, dataset = np.load(FORMAT_1 / "expected.npz"), jchgen.read(FORMAT_1 / "dataset")
    for key in ("channels", "positions"):
        np.testing.assert_array_equal(dataset.arrays()[key], expected[key])
    run = shutil.copytree(FORMAT_1 / "site_run", tmp_path / "run")
    model = jchgen.load(run)
    sampled = model.sample(expected["positions"][:4], seed=3)
    np.testing.assert_allclose(sampled, expected["sampled"], atol=1e-7)
    train(model.config, dataset, run)
    assert "already trained" in capsys.readouterr().err
