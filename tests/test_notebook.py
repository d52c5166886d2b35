"""What a user types first."""

import pickle
import warnings

import numpy as np
import pytest

import jchgen
from jchgen.data.built_in import BUILT_IN_SITE
from jchgen.data.dataset import Dataset, one_row_per_draw


def test_a_dataset_has_a_length_slices_and_attributes():
    data = jchgen.read(BUILT_IN_SITE)
    arrays = data.arrays()
    assert len(data) == 2500
    for rows in (np.s_[240:260], np.s_[::-700], [2499, 3, 3, 900], arrays["los"], np.s_[:0]):
        part = data[rows]
        assert len(part) == len(arrays["los"][rows])
        np.testing.assert_equal(part.arrays(), {name: x[rows] for name, x in arrays.items()})
    np.testing.assert_array_equal(data[-1].channels, data.channels[-1:])
    assert not hasattr(data, "csi")
    assert "(4, 32)" in repr(pickle.loads(pickle.dumps(data[:2])))
    assert jchgen.read("built-in")[:3].channels.shape == (3, 4, 32, 32)


def test_a_row_keeps_its_draws(site, make_samples):
    columns = make_samples(5) | {"channels": make_samples(15)["channels"].reshape(5, 3, 2, 8)}
    data = Dataset("draws", site, [one_row_per_draw(columns, site)], draws=3)
    assert len(data) == 5
    np.testing.assert_array_equal(data[1:3].channels, columns["channels"][1:3])
    np.testing.assert_array_equal(data[1:3].positions, columns["positions"][1:3])


def test_the_version(jchgen_command, capsys):
    jchgen_command("--version")
    assert capsys.readouterr().out == f"jchgen {jchgen.__version__}\n"


def test_a_misspelt_setting_is_named(site_file, tmp_path):
    with pytest.raises(jchgen.UserError, match=r"no setting bs_pannel\. Did you mean bs_panel"):
        jchgen.read(site_file, bs_pannel=(2, 4))
    with pytest.raises(jchgen.UserError, match="Did you mean train_size"):
        jchgen.fit(jchgen.read(site_file), tmp_path / "run", trainsize=20)
    assert not (tmp_path / "run").exists()


def test_sample_warns_of_far_positions(site_run):
    model = jchgen.load(site_run)
    with pytest.warns(UserWarning, match="1 of 2 positions are far"):
        model.sample([[30, 20], [3000, 2000]])
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.sample(model.draw_positions(2))
