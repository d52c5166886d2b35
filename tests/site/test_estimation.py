import numpy as np
import pytest

import jchgen
from jchgen.data.dataset import gain_db
from jchgen.radio.antenna_order import to_order
from jchgen.radio.beamspace import codebook
from jchgen.radio.noise import with_noise


@pytest.mark.parametrize(
    ("beams", "order"), [(False, "deepmimo"), (True, "deepmimo"), (True, None)]
)
def test_a_narrowband_channel_from_half_of_its_entries(site, fast_run, make_samples, beams, order):
    users, rng = make_samples(30, seed=5), np.random.default_rng(0)
    truth = to_order(site, users["channels"], order or "sionna")
    clean = users["channels"] @ codebook(site.bs_panel) if beams else truth
    pilots = with_noise(clean[:, None].astype("c8"), np.full(30, 0.1), rng)[:, 0]
    observed = rng.random(pilots.shape) < 0.5
    observed[:, 0, 0] = True
    made = jchgen.load(fast_run).estimate(
        pilots, observed, users["positions"], beams=beams, antenna_order=order
    )
    # Least squares would lose half of the power.
    assert np.median(gain_db(made - truth) - gain_db(truth)) < -10
