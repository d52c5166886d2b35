import jax.numpy as jnp
import numpy as np
import pytest

from jchgen.data.built_in import BUILT_IN_SITE
from jchgen.data.dataset import Dataset, Timing, concatenate, cut, take
from jchgen.data.pipeline import Index
from jchgen.data.sketches import Users, sketch
from jchgen.data.windows import Windows
from jchgen.importers.opening import open_dataset
from jchgen.radio.steering import direct_path


def rounded(channels, dtype):
    parts = (channels / abs(channels).max(axis=(1, 2), keepdims=True)).view(np.float32)
    return parts.astype(dtype).astype(np.float32).view(np.complex64)


def test_sketches_are_those_that_runs_have_stored():
    cycles = 4 * np.sqrt([2, 3, 5, 7])
    expected = np.exp(2j * np.pi * cycles).view(float) / 2
    np.testing.assert_allclose(sketch(np.array([[0, 3e-30, 0]], "complex64"))[0], expected, 1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x * np.float32(1e4),
        lambda x: rounded(x, np.float16),
        lambda x: rounded(x, jnp.bfloat16),
    ],
    ids=["same", "scaled", "float16", "bfloat16"],
)
def test_a_channel_is_known_wherever_it_is_said_to_be(change):
    traced = concatenate(open_dataset(BUILT_IN_SITE).blocks)
    moved = {"channels": change(traced["channels"]), "positions": traced["positions"] + 7}
    found = Users.of(moved).among(Users.of(take(traced, np.s_[:2000])))
    np.testing.assert_array_equal(found, np.arange(2500) < 2000)


@pytest.mark.parametrize("step_m", [0.05, 2.0])
def test_equal_channels_of_other_users_are_no_copies(site, step_m):
    """Bare steering vectors on a grid, which are the same in front of the panel and behind it."""
    x, y = np.mgrid[-20:20, 0:40].reshape(2, -1) * step_m
    positions = np.column_stack([x + np.where(x < 0, step_m - 30, 30), y + 1 / 3, 0 * x + 1.5])
    channels = direct_path(site, positions - site.bs_position).astype(np.complex64)
    users, trained = {"channels": channels, "positions": positions}, np.arange(1600) % 3 > 0
    known = Users.of(take(users, trained))
    assert Users.of(take(users, ~trained)).among(known).mean() < 0.01
    assert Users.of(users | {"positions": positions.round(2)}).among(known)[trained].all()


def test_users_come_in_the_order_that_is_asked_for(site, make_samples):
    samples, rows = make_samples(50), np.array([41, 3, 17, 4])
    users = Users.at(Index(Dataset("site", site, cut(samples, 10))), rows)
    np.testing.assert_allclose(users.sketches, sketch(samples["channels"][rows]), atol=1e-6)
    np.testing.assert_array_equal(users.positions, samples["positions"][rows])


@pytest.mark.parametrize("grid", [(1, 1), (1, 3), (4, 4)])
def test_frames_are_known_however_a_recording_is_cut(grid):
    def windows(csi, frames):
        return Windows(Dataset.in_memory("csi", Timing(), {"csi": csi}), frames)

    csi = np.random.default_rng(0).normal(size=(2, 200, *grid, 2)).astype("f").view("F")[..., 0]
    known = windows(csi, 16).sketches(np.arange(22))  # frames 0 to 99 of the first
    recut = 5 * csi[:, 10:190].reshape(18, 20, *grid)
    seen = windows(recut, 20).known_pairs(known).any(axis=1)
    np.testing.assert_array_equal(seen, np.arange(18) < 5)
