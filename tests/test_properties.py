"""What holds for any input. Beamspace, splits and windows have such tests of their own."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.io import savemat

import jchgen
from jchgen.forecast.evaluation import metrics as forecast_metrics
from jchgen.importers.opening import read_positions
from jchgen.radio.antenna_order import from_order, to_order
from jchgen.radio.extraction import extract
from jchgen.radio.panels import Panel, Site
from jchgen.site.evaluation import metrics as site_metrics

RELEASED = Path(__file__).parent / "released/format2"

panels = st.builds(Panel, st.integers(1, 4), st.integers(1, 4), st.integers(1, 2))
sites = st.builds(Site, panels, panels)
orders = (
    st.tuples(st.sampled_from(["up", "down"]), st.sampled_from(["left", "right"]), st.just("pol"))
    .flatmap(st.permutations)
    .map(",".join)
)
scales = st.builds(lambda x, turn: 10**x * np.exp(1j * turn), st.floats(-15, 15), st.floats(0, 6))
seeds = st.integers(0, 2**32 - 1)


def gaussian(seed, *shape):
    return (np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]).astype(np.complex64)


@given(sites, orders)
def test_any_antenna_order_goes_back_exactly(site, order):
    channels = gaussian(0, 2, *site.channel_shape)
    np.testing.assert_array_equal(
        from_order(site, to_order(site, channels, order), order), channels
    )


@pytest.fixture(scope="module")
def predictor():
    return jchgen.load(RELEASED / "forecast_fast")


@given(scales)
def test_a_forecast_follows_the_scale_and_phase_of_its_history(predictor, scale):
    history = np.load(RELEASED / "expected.npz")["csi"][:1, :8]
    plain, scaled = (predictor.predict(x, draws=None) for x in (history, history * scale))
    np.testing.assert_allclose(scaled / scale, plain, atol=5e-3)


@given(scales, seeds)
def test_a_sites_paths_do_not_depend_on_its_scale(scale, seed):
    site, channels = Site(Panel(2, 4), Panel(1, 2)), gaussian(seed, 3, 2, 8)
    plain, scaled = (extract(site, x, 1) for x in (channels, channels * scale))
    np.testing.assert_allclose(scaled.rest, plain.rest * scale / abs(scale), atol=1e-3)


@given(sites, scales, seeds, st.integers(2, 5))
def test_site_scores_are_bounded_and_ignore_the_scale(site, scale, seed, draws):
    both = gaussian(seed, 4, 1 + draws, *site.channel_shape)
    scores, scaled = (
        site_metrics.summarise(site_metrics.per_channel(site, x[:, 0], x[:, 1:]))
        for x in (both, both * scale)
    )
    assert 0 <= scores["cosine"] <= 1 + 1e-9
    assert -1e-9 <= scores["energy"] <= 2**0.5
    assert 0 <= scores["rank_w1"] <= min(site.channel_shape) - 1 + 1e-9
    assert 0 <= scores["beam_distance_wrapped"] <= scores["beam_distance"]
    for name in ("cosine", "energy", "rank_w1", "gain_error_db"):
        assert scaled[name] == pytest.approx(scores[name], abs=1e-5)


@given(scales, seeds, st.integers(2, 40))
def test_forecast_scores_are_bounded_and_follow_the_scale(scale, seed, draws):
    both, size = gaussian(seed, 3, 1 + draws, 2, 2, 3), abs(scale)
    scores, scaled = (
        forecast_metrics.summarise(forecast_metrics.per_frame(x[:, 0], x[:, 1:], np.ones(3)))
        for x in (both, both * size)
    )
    covered = scores["reliability"]["covered"]
    assert [0, *covered, 1] == sorted([0, *covered, 1])
    assert scores["crps"] >= 0
    assert scaled["crps"] == pytest.approx(scores["crps"] * size, rel=1e-4, abs=0)
    assert scaled["nmse_db"] == pytest.approx(scores["nmse_db"], abs=1e-4)


def save(path, content):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(content)
    else:
        (savemat if path.suffix == ".mat" else lambda to, x: np.savez(to, **x))(path, content)


def read_or_refuse(path):
    """The arrays of the file, or None after an error that names it or a flag."""
    try:
        columns = jchgen.read(path).arrays()
    except jchgen.UserError as error:
        assert path.name in str(error) or "--" in str(error)
        return None
    assert all(np.isfinite(column).all() for column in columns.values())
    return columns


GOOD = {
    "channels": gaussian(0, 5, 2, 8),
    "positions": np.arange(15.0).reshape(5, 3),
    "bs_panel": np.array([2, 4]),
    "ue_panel": np.array([1, 2]),
}
KEYS = [*GOOD, "los", "csi", "bs_position", "carrier_hz", "bs_spacing", "antenna_order"]
suffixes = st.sampled_from([".npz", ".mat", ".h5"])
any_array = arrays.arrays(
    st.sampled_from(["bool", "int8", "uint64", "float16", "float64", "complex128", "S3"]),
    arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5),
)


@settings(max_examples=300)
@given(suffixes, st.dictionaries(st.sampled_from(KEYS), any_array, min_size=1, max_size=2))
def test_any_arrays_are_read_or_refused(suffix, changes):
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, f"site{suffix}"), GOOD | changes)
        if columns := read_or_refuse(path):
            assert len({len(column) for column in columns.values()}) == 1


@settings(max_examples=100)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_a_damaged_npz_is_refused_or_unharmed(where, flip, cut):
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "site.npz"), GOOD)
        content = bytearray(path.read_bytes())
        content[at := int(where * len(content))] ^= flip
        path.write_bytes(content[:at] if cut else content)
        if columns := read_or_refuse(path):
            np.testing.assert_array_equal(columns["channels"], GOOD["channels"])


cells = st.sampled_from(["x", "y", "z", "1", "-2.5", "3,5", "1e3", "", "nan", '"', "#", "é", "\0"])
tables = st.builds(
    lambda rows, mark: "\n".join(map(mark.join, rows)).encode(),
    st.lists(st.lists(cells, max_size=4), max_size=5),
    st.sampled_from(",;\t "),
)


@settings(max_examples=300)
@given(tables | st.binary(max_size=40))
def test_any_table_gives_positions_or_is_refused(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "users.csv")).write_bytes(content)
        try:
            positions = read_positions(path)
        except jchgen.UserError as error:
            assert "users.csv" in str(error)
        else:
            assert positions.shape[1] in (2, 3)
            assert np.isfinite(positions).all()
