import zipfile

import numpy as np
import pytest

from jchgen.data.dataset import cut, take
from jchgen.data.npz import write_npz


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_blocks_make_a_sound_zip_file(tmp_path, site, make_samples, rows):
    samples = take(make_samples(100), np.s_[:rows])
    write_npz(tmp_path / "out.npz", site, rows, cut(samples, 7) or [samples])
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        assert archive.testzip() is None
    with np.load(tmp_path / "out.npz") as stored:
        assert stored["bs_panel"].tolist() == [2, 4]
        for name, column in samples.items():
            np.testing.assert_array_equal(stored[name], column, strict=True)


@pytest.mark.parametrize("rows", [99, 101])
def test_another_number_of_rows_leaves_no_file(tmp_path, site, make_samples, rows):
    with pytest.raises(AssertionError, match="another number of rows"):
        write_npz(tmp_path / "out.npz", site, rows, [make_samples(100)])
    assert not list(tmp_path.iterdir())
