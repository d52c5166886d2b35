import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jchgen.radio.beamspace import to_antennas, to_beams
from jchgen.radio.panels import Panel, Site
from jchgen.radio.steering import direct_path, is_dominated

panels = st.builds(Panel, st.integers(1, 5), st.integers(1, 5))


def test_antennas_run_down_each_column_in_turn():
    expected = [[0, -0.5, 0.25], [0, -0.5, -0.25], [0, 0, 0.25], [0, 0, -0.25]]
    np.testing.assert_allclose(Panel(2, 3).offsets()[:4], expected)


@given(panels, panels)
def test_beamspace_is_the_unitary_fft_of_both_panels(bs, ue):
    site = Site(bs, ue)
    channels = np.random.default_rng(0).normal(size=(3, ue.size, bs.size, 2)) @ [1, 1j]
    grids = channels.reshape(3, ue.columns, ue.rows, bs.columns, bs.rows)
    expected = np.fft.fftn(grids, axes=(1, 2, 3, 4), norm="ortho").reshape(channels.shape)
    np.testing.assert_allclose(to_beams(site, channels), expected, atol=1e-12)
    np.testing.assert_allclose(to_antennas(site, expected), channels, atol=1e-12)


def test_a_plane_wave_lands_in_its_beam_on_host_and_device():
    site = Site(Panel(4, 8), Panel(1, 1))
    # Direction cosines of 1/4 across and −1/2 up advance by 1/8 turn a column and 1/4 a row.
    direction = np.array([np.sqrt(1 - 1 / 16 - 1 / 4), 1 / 4, -1 / 2])
    for from_bs in (direction, jnp.asarray(direction)):
        power = abs(to_beams(site, direct_path(site, 30 * from_bs))) ** 2
        np.testing.assert_allclose(power[0, 1 + 4 * 1], 32, rtol=1e-5)


def test_a_rotated_panel_has_its_broadside_where_it_points():
    site = Site(Panel(4, 8), Panel(1, 1), bs_orientation_deg=(90.0, 30.0, 17.0))
    broadside = np.array([0, np.cos(np.pi / 6), -0.5])
    np.testing.assert_allclose(direct_path(site, broadside), 1, atol=1e-12)


def test_a_path_dominates_only_its_own_direction():
    site = Site(Panel(4, 8), Panel(2, 2))
    paths = direct_path(site, np.array([[1.0, 0, 0], [1, 1, 0]]))
    assert is_dominated(site, 1e-9 * paths, paths[[0, 0]]).tolist() == [True, False]
