"""From the yard's true paths, given at wrong positions and on wrong clocks."""

import numpy as np
import pytest

from jchgen.radio.band import Band
from jchgen.radio.joint_extraction import Found
from jchgen.site.twin.geometry import Geometry
from jchgen.site.twin.repairs import locate, on_one_clock
from tests import yard

BAND, WHERE = Band(yard.SITE.subcarriers_hz), yard.positions(200, 0)
LOCAL, LIT = WHERE - yard.ORIGIN, WHERE[:, 1] - yard.ORIGIN[1] > -20


def found(clocks_s=0.0):
    paths = yard.paths(WHERE)
    gains = paths.gains[..., 0] / np.linalg.norm(paths.gains[..., 0], axis=1, keepdims=True)
    delays = 2 * np.pi * BAND.step_hz * (paths.delays_s + clocks_s)
    frequencies = np.dstack([paths.spatial_frequencies(yard.SITE.panels), delays])
    order = np.argsort(-abs(gains), axis=1, kind="stable")
    frequencies, gains = (np.take_along_axis(x, order, 1) for x in (frequencies, gains))
    return Found(frequencies, gains, 0 * frequencies, *np.zeros((2, len(WHERE))))


def geometry(places):
    return Geometry(places, places, yard.ORIGIN)


def test_exact_positions_stay():
    located = locate(yard.SITE, geometry(LOCAL), found())
    assert located.error_m == 0
    np.testing.assert_allclose(located.places, LOCAL, atol=1e-5)


def test_the_direct_path_puts_rough_positions_right():
    rough = LOCAL + np.random.default_rng(0).normal(size=LOCAL.shape) * (1, 1, 0)
    located = locate(yard.SITE, geometry(rough), found())
    assert located.error_m == pytest.approx(1, rel=0.4)
    before, after = (np.linalg.norm(x - LOCAL, axis=1)[LIT].mean() for x in (rough, located.places))
    assert after < before / 2


def test_clocks_are_found_with_and_without_a_direct_path():
    given = found(np.random.default_rng(0).uniform(0, 3e-7, (len(WHERE), 1)))
    direct = locate(yard.SITE, geometry(LOCAL), given).direct
    mended = on_one_clock(yard.SITE, BAND, geometry(LOCAL), given, direct)
    turns = (mended.frequencies - found().frequencies)[:, 0, 4] / (2 * np.pi)
    error_m = abs(turns - turns.round()) * BAND.metres_per_turn
    assert error_m[LIT].max() < 0.01
    assert np.median(error_m[~LIT]) < 1
