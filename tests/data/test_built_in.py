import numpy as np
from scipy.constants import speed_of_light

import jchgen
from jchgen.data import built_in
from jchgen.data.dataset import take
from jchgen.data.pipeline import Index
from jchgen.site import training


def test_its_paths_give_the_traced_channels_at_the_carrier(jchgen_command):
    made = jchgen.read("built-in", subcarrier=16).arrays()
    traced = take(built_in.narrowband_site().arrays(), np.s_[:1200])
    np.testing.assert_array_equal(made["positions"], traced["positions"])
    error, size = (
        np.linalg.norm(x.astype(complex), axis=(1, 2))
        for x in (made["channels"] - traced["channels"], traced["channels"])
    )
    assert np.median(error / size) < 0.02
    assert (error / size).max() < 0.5


def test_users_in_sight_get_their_strongest_tap_after_the_time_of_flight():
    dataset = built_in.wideband_site()
    users = take(block := dataset.blocks[0], block["los"])
    strongest = (abs(np.fft.ifft(users["channels"])) ** 2).sum(axis=(1, 2)).argmax(axis=1)
    flight_s = (
        np.linalg.norm(users["positions"] - dataset.info.bs_position, axis=1) / speed_of_light
    )
    assert np.mean(abs(strongest - flight_s * 32 * 720e3) < 1) > 0.9


def test_its_fingerprint_is_the_same_on_every_machine():
    """Or a run could not be resumed."""
    assert Index(built_in.wideband_site()).fingerprint == "1200-14a5fe1ecbc8be2d"


def test_a_run_keeps_the_form_of_the_site_that_it_began_with(site_run, tmp_path):
    def shape(wideband, run):
        return training._built_in_site(wideband, run).info.channel_shape

    assert shape(True, tmp_path) == (4, 32, 32)
    assert shape(False, tmp_path) == shape(True, site_run) == (4, 32)
