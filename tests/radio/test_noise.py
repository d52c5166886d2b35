import numpy as np
import pytest

from jchgen.data.dataset import gain_db
from jchgen.data.narrowband import mid_band
from jchgen.radio.noise import noise_shares, pooled_snapshots, with_noise, without_noise
from jchgen.site.evaluation.metrics import effective_rank
from tests import yard

WIDE = yard.channels(yard.positions(60, 0))
NARROW = mid_band(yard.SITE, WIDE)


def noisy(channels, share):
    shares = np.full(len(channels), share)
    return with_noise(channels[:, None], shares, np.random.default_rng(0))[:, 0]


def error_db(channels, truth):
    return np.mean(gain_db(channels - truth) - gain_db(truth))


@pytest.mark.parametrize("share", [0.03, 0.3])
def test_the_noise_of_wideband_channels_is_measured(share):
    assert np.median(noise_shares(yard.SITE, noisy(WIDE, share))) == pytest.approx(share, rel=0.35)


def test_exact_channels_and_rich_scattering_have_no_noise():
    assert not noise_shares(yard.SITE, WIDE).any()
    assert without_noise(yard.SITE.narrowband, NARROW)[0] is NARROW
    rich = np.random.default_rng(0).normal(size=(*WIDE.shape, 2)).astype("f4").view("c8")[..., 0]
    assert not noise_shares(yard.SITE, rich).any()


def test_narrowband_channels_lose_their_noise_and_keep_their_gain():
    site, given = yard.SITE.narrowband, noisy(NARROW, 0.2)
    clean, _ = without_noise(site, given)
    assert error_db(clean, NARROW) < error_db(given, NARROW) - 1.5
    assert abs(np.mean(gain_db(clean) - gain_db(NARROW))) < 0.4
    excess = [effective_rank(x).mean() - effective_rank(NARROW).mean() for x in (clean, given)]
    assert abs(excess[0]) < excess[1] / 2


def test_snapshots_lose_their_noise_and_keep_their_true_differences():
    truth = WIDE[[0, 1] * 8] * np.exp(1j * np.arange(16))[:, None, None, None].astype("c8")
    pooled = pooled_snapshots(yard.SITE, noisy(truth, 0.3), np.zeros(16, int))
    # Each of the two channels is the mean of 8.
    assert error_db(pooled, truth) == pytest.approx(10 * np.log10(0.3 / 0.7 / 8), abs=1)
