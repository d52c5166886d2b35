"""Against the textbook filter on the full covariance, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jchgen.forecast.any_link.filtering import History
from jchgen.forecast.cells import Grid
from jchgen.nets import hermitian
from jchgen.nets.doppler_net import DopplerNet
from jchgen.nets.wiener_layer import Wiener
from jchgen.radio.panels import Panel

HISTORY, HORIZON, BINS = 30, 10, 48
BAND, BASIS = DopplerNet().band(HISTORY, HORIZON)
RANK = len(BAND.atoms)
TONES = np.exp(2j * np.pi * np.outer(np.arange(HISTORY + HORIZON), np.linspace(-0.15, 0.15, BINS)))
SPECTRUM = np.exp(-(((np.linspace(-0.15, 0.15, BINS) - 0.05) / 0.02) ** 2)) / 6 + 1e-3
RNG = np.random.default_rng(0)


def complex_normal(*shape):
    return RNG.normal(size=(*shape, 2)) @ [0.5**0.5, 0.5**0.5 * 1j]


def textbook(past, ahead, noise):
    """From the tones at the history's times and at the horizon's."""
    cross = (ahead * SPECTRUM) @ past.conj().T
    gain = cross @ np.linalg.inv((past * SPECTRUM) @ past.conj().T + noise * np.eye(len(past)))
    return gain, (ahead * SPECTRUM) @ ahead.conj().T - gain @ cross.conj().T


@jax.jit
def filtered(band, coefficients):
    wiener = Wiener.of(band, SPECTRUM[None], jnp.full((1, 1), 0.05))
    x = jnp.stack([coefficients.real, coefficients.imag])[..., None]
    return band.extrapolate(wiener.refine(jnp.zeros((1, 2, BINS)), x))[0], wiener


def test_the_mean_is_the_lmmse_forecast():
    series = np.exp(2j * np.pi * 0.06 * np.arange(HISTORY)) + 0.14 * complex_normal(HISTORY)
    forecast, wiener = filtered(BAND, BASIS[:RANK] @ series)
    gain, _ = textbook(TONES[:HISTORY], TONES[HISTORY:], float(wiener.noise[0, 0]))
    np.testing.assert_allclose(forecast, gain @ series, atol=5e-3)


def test_draws_have_the_posterior_covariance():
    # The draws are linear in their noise, so a basis of it gives their covariance exactly.
    basis = np.eye(2 * (BINS + RANK)).reshape(-1, 2, BINS + RANK)
    _, wiener = filtered(BAND, np.zeros(RANK, complex))
    responses = np.asarray(BAND.extrapolate(jax.jit(Wiener.deviation)(wiener, basis)))
    _, expected = textbook(TONES[:HISTORY], TONES[HISTORY:], float(wiener.noise[0, 0]))
    np.testing.assert_allclose(responses.T @ responses.conj(), expected, rtol=0.02)


@jax.jit
def overview_of(csi, times, seen):
    history = History.of(csi * seen[:, None, None], times, seen)
    return history.spectrum.overview(csi[0].size, times, seen, jnp.arange(1.0, HORIZON + 1))


def band_limited(times, dopplers):
    csi = np.exp(2j * np.pi * np.outer(times, dopplers)) @ complex_normal(len(dopplers), 64)
    return (csi / len(dopplers) ** 0.5 + 0.1 * complex_normal(*csi.shape)).reshape(-1, 8, 8)


@pytest.mark.parametrize(
    "dopplers",
    [[0.5], [0.16], np.linspace(0.4, 0.6, 9), [-0.2, 0.3], [0.0, 0.5], np.linspace(-0.1, 0.1, 9)],
)
def test_the_band_holds_every_path_and_the_noise_is_measured(dopplers):
    times = np.arange(1.0 - HISTORY, 1)
    overview, _ = overview_of(band_limited(times, dopplers), times, np.ones(HISTORY))
    bins = np.angle(overview.band.ahead[0]) / (2 * np.pi)
    gaps = (np.subtract.outer(dopplers, bins) + 0.5) % 1 - 0.5
    assert abs(gaps).min(axis=1).max() <= overview.width / BINS
    assert overview.width < np.ptp(dopplers) + 0.2
    assert overview.noise == pytest.approx(0.01, rel=0.25)


def test_gaps_and_uneven_times_give_the_lmmse_forecast_too():
    times = np.arange(1.0 - HISTORY, 1) + np.append(RNG.uniform(-0.3, 0.3, HISTORY - 1), 0)
    seen = ~np.isin(np.arange(HISTORY), (5, 20, 21, 27))
    csi = band_limited(times, np.linspace(0.18, 0.3, 9))
    overview, rows = overview_of(csi, times, seen * 1.0)
    forecast, wiener = filtered(overview.band, rows @ csi[:, 0, 0])
    past = np.exp(1j * np.outer(times[seen], np.angle(overview.band.ahead[0])))
    gain, _ = textbook(past, np.asarray(overview.band.ahead), float(wiener.noise[0, 0]))
    np.testing.assert_allclose(forecast, gain @ csi[seen, 0, 0], atol=0.05)


@pytest.mark.parametrize("size", [1, 5])
def test_the_inverse_and_the_gradient_of_a_solve_are_numpys(size):
    root, (x, weights) = complex_normal(size, 2 * size), RNG.normal(size=(2, 2, size, 1))
    packed = hermitian.pack(jnp.asarray(root @ root.conj().T))[..., None]
    inverse = hermitian.inverse(packed)
    expected = np.linalg.inv(root @ root.conj().T)
    np.testing.assert_allclose(hermitian.unpack(inverse)[..., 0], expected, atol=1e-5)

    def plain(packed, x):
        solved = jnp.linalg.solve(hermitian.unpack(packed)[..., 0], x[0] + 1j * x[1])
        return (jnp.stack([solved.real, solved.imag]) * weights).sum()

    def ours(packed, x):
        return (hermitian.solve(packed, inverse, x) * weights).sum()

    for pair in zip(*(jax.jit(jax.grad(f, (0, 1)))(packed, x) for f in (ours, plain)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


@pytest.mark.parametrize(("panel", "tones"), [(Panel(4, 2, 2), 3), (Panel(2, 4), 70)])
def test_a_plane_wave_fills_one_cell_and_comes_back(panel, tones):
    grid = Grid(panel, (0.5, 0.5, 0.5))
    column, row = np.divmod(np.arange(panel.size) % 8, panel.rows)
    cycles = (
        1.5 * (column / panel.columns + row / panel.rows)[:, None] + 1.5 * np.arange(tones) / tones
    )
    frame = jnp.exp(2j * np.pi * cycles)
    cells, back = jax.jit(lambda x: (grid.to_cells(x), grid.to_frames(grid.to_cells(x))))(frame)
    assert (abs(cells) > 1e-3).sum() == panel.polarisations
    assert np.linalg.norm(cells) == pytest.approx(np.linalg.norm(frame), 1e-5)
    np.testing.assert_allclose(back, frame, atol=1e-4)
