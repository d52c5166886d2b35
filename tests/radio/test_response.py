"""Paths to channels and back, against closed forms."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jchgen.radio import turns
from jchgen.radio.extraction import extract, from_pairs
from jchgen.radio.panels import Panel, Panels, Site
from jchgen.radio.paths import Paths, gram, mean_power, response
from jchgen.radio.steering import direct_path

PANELS = Panels(Panel(2, 1, 2), Panel(2, 11, 2, (0.8, 0.45)))
SUBCARRIERS, TIMES = (np.arange(13) - 6) * 1.2e6, 0.02 + np.arange(10) * 1e-3

spacings = st.tuples(st.floats(0.2, 2), st.floats(0.2, 2))
panels = st.builds(Panel, st.integers(1, 3), st.integers(1, 11), st.integers(1, 2), spacings)
grids = st.one_of(
    st.integers(1, 20).map(lambda count: np.linspace(-1, 0.7, count)),
    st.lists(st.floats(-1, 1), min_size=1, max_size=12).map(np.array),
)


def random_paths(panels, *shape):
    rng = np.random.default_rng(0)
    gains = rng.normal(size=(*shape, *(panel.polarisations for panel in panels), 2)) @ [1, 1j]
    directions = rng.normal(size=(2, *shape, 3))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    return Paths(gains, *directions, rng.uniform(0, 1e-6, shape), rng.uniform(-200, 200, shape))


def by_definition(paths, panels, subcarriers, times):
    ue, bs = (np.arange(panel.size) // (panel.rows * panel.columns) for panel in panels)
    cycles = (
        paths.dopplers_hz[..., None] * times,
        paths.arrivals @ panels.ue.offsets().T,
        paths.departures @ panels.bs.offsets().T,
        -paths.delays_s[..., None] * subcarriers,
    )
    factors = (np.exp(2j * np.pi * x) for x in cycles)
    gains = paths.gains[..., ue[:, None], bs]
    return np.einsum("...pub,...pt,...pu,...pb,...pf->...tubf", gains, *factors)


def test_a_delay_turns_back_over_the_band_and_an_approach_turns_forward_in_time():
    ahead = np.array([[1.0, 0, 0]])
    path = Paths(np.full((1, 1, 1), 2j), ahead, ahead, np.array([1e-6]), np.array([100.0]))
    lone = Panels(Panel(1, 1), Panel(1, 1))
    quarter_turns = response(path, lone, np.array([0, 2.5e5]), np.array([0, 2.5e-3]))
    np.testing.assert_allclose(quarter_turns[:, 0, 0], [[2j, 2], [-2, 2j]], atol=1e-12)


@given(st.builds(Panels, panels, panels), st.integers(0, 4), grids, grids)
def test_the_response_is_the_sum_that_defines_it(panels, count, band, span):
    paths, grid = random_paths(panels, 2, count), (band * 5e7, span * 0.1)
    expected = by_definition(paths, panels, *grid)
    chex.assert_trees_all_close(response(paths, panels, *grid), expected, atol=1e-9, strict=True)


@pytest.mark.parametrize("count", [0, 1, 3, 70])
def test_a_device_gives_the_same_with_and_without_each_axis(count):
    paths = random_paths(PANELS, 2, count)

    @jax.jit
    def every_form(paths):
        narrow, still = paths._replace(delays_s=None), paths._replace(dopplers_hz=None)
        return (
            response(paths, PANELS, SUBCARRIERS, TIMES),
            response(narrow, PANELS, times_s=TIMES),
            response(still, PANELS, SUBCARRIERS),
            response(Paths(*paths[:3]), PANELS),
        )

    moving, still = (by_definition(paths, PANELS, SUBCARRIERS, t) for t in (TIMES, np.zeros(1)))
    expected = moving, moving[..., 6], still[:, 0], still[:, 0, ..., 6]
    chex.assert_trees_all_equal_shapes(made := every_form(paths), expected)
    chex.assert_trees_all_close(made, expected, atol=2e-4)
    chex.assert_type(made, np.complex64)


@pytest.mark.parametrize("bs", [Panel(1, 1), Panel(3, 3), Panel(1, 5, 2)])
def test_an_odd_number_of_places_has_one_without_an_opposite(bs):
    paths = random_paths(panels := Panels(Panel(1, 1), bs), 2, 3)
    made = jax.jit(lambda paths: response(paths, panels, SUBCARRIERS))(paths)
    expected = by_definition(paths, panels, SUBCARRIERS, np.zeros(1))[:, 0]
    np.testing.assert_allclose(made, expected, atol=1e-4)


def test_an_accelerators_form_gives_the_same(monkeypatch):
    monkeypatch.setattr("jchgen.radio.paths._backend", lambda _: "gpu")
    paths = random_paths(PANELS, 2, 5)
    made = jax.jit(lambda paths: response(paths, PANELS, SUBCARRIERS))(paths)
    expected = by_definition(paths, PANELS, SUBCARRIERS, np.zeros(1))[:, 0]
    np.testing.assert_allclose(made, expected, atol=1e-4)


def test_sines_in_turns_are_as_good_as_float32():
    angles = np.float32([*np.linspace(-3, 3, 10_001), 12_345.25, -1e-9])
    expected = np.exp(2j * np.pi * angles.astype(float))
    np.testing.assert_allclose(jax.jit(turns.phasor)(angles), expected, atol=4e-7)


@given(st.builds(Panels, panels, panels), st.integers(1, 4), grids)
def test_power_and_overlaps_are_those_of_the_channels(panels, count, band):
    paths = random_paths(panels, 2, count)
    power = np.mean(abs(response(paths, panels, band * 5e7)) ** 2, axis=(1, 2, 3))
    np.testing.assert_allclose(mean_power(paths, panels, band * 5e7), power, rtol=1e-6)
    alone = jax.tree.map(lambda x: x[:, :, None], paths._replace(gains=np.ones_like(paths.gains)))
    each = response(alone, panels, band * 5e7).reshape(2, count, -1)
    expected = each.conj() @ each.mT / each.shape[-1]
    np.testing.assert_allclose(gram(paths, panels, band * 5e7), expected, atol=1e-6)


def test_rays_may_share_their_clusters_delay():
    paths = random_paths(PANELS, 12)
    shared = paths._replace(delays_s=paths.delays_s[:3])
    expected = by_definition(
        paths._replace(delays_s=shared.delays_s.repeat(4)), PANELS, SUBCARRIERS, TIMES
    )
    np.testing.assert_allclose(response(shared, PANELS, SUBCARRIERS, TIMES), expected, atol=1e-9)


def test_one_program_serves_any_grids_of_a_size():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def compiled(paths, band, times):
        return response(paths, PANELS, band, times)

    paths = random_paths(PANELS, 3)
    for band, times in ((SUBCARRIERS, TIMES), (SUBCARRIERS**3 / 1e14, TIMES**2)):
        made = compiled(paths, band, times)
        np.testing.assert_allclose(made, by_definition(paths, PANELS, band, times), atol=1e-4)


def test_a_delay_has_its_gradient():
    paths = random_paths(PANELS, 1)

    def last_tone(delay):
        late = jax.device_put(paths)._replace(delays_s=delay)
        return response(late, PANELS, SUBCARRIERS)[0, 0, -1].real

    tone = by_definition(paths, PANELS, SUBCARRIERS, np.zeros(1))[0, 0, 0, -1]
    expected = (-2j * np.pi * SUBCARRIERS[-1] * tone).real
    np.testing.assert_allclose(jax.jit(jax.grad(last_tone))(paths.delays_s), expected, rtol=1e-3)


@pytest.mark.parametrize(
    "site", [Site(Panel(4, 8), Panel(2, 2)), Site(Panel(3, 5, 2, (0.9, 0.5)), Panel(1, 1, 2))]
)
def test_paths_are_found_and_the_parts_sum_to_the_channel(site):
    users = np.array([[30.0, 20, -9], [30, -25, -2]])
    channel = np.tensordot([[1, 0.4j]], direct_path(site, users), 1)
    scale = np.sqrt(np.mean(abs(channel) ** 2))
    paths, rest = extract(site, channel, 3)
    summed = response(paths, site.panels) + from_pairs(site, rest)
    np.testing.assert_allclose(summed * scale, channel, atol=1e-4)
    np.testing.assert_allclose(paths.gains[0, :, 0, 0] * scale, [1, 0.4j, 0], atol=0.01)
    directions = users / np.linalg.norm(users, axis=1, keepdims=True)
    np.testing.assert_allclose(paths.departures[0, :2, 1:], directions[:, 1:], atol=0.01)
