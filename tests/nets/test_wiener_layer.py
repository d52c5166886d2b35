"""Against the textbook filter on the full covariance, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jchgen.nets.wiener_layer import Band, Wiener

HISTORY, HORIZON, BINS = 30, 10, 48
BAND = Band(0.15, BINS, HISTORY, HORIZON)
DOPPLER = np.linspace(-0.15, 0.15, BINS)
SPECTRUM = np.exp(-(((DOPPLER - 0.05) / 0.02) ** 2)) / 6 + 1e-3
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def wiener():
    return jax.jit(Wiener.factorise, static_argnums=0)(BAND, SPECTRUM[None], jnp.full((1, 1), 0.05))


def textbook(noise):
    tones = np.exp(2j * np.pi * np.outer(np.arange(HISTORY + HORIZON), DOPPLER))
    joint = (tones * SPECTRUM) @ tones.conj().T
    cross = joint[HISTORY:, :HISTORY]
    gain = cross @ np.linalg.inv(joint[:HISTORY, :HISTORY] + noise * np.eye(HISTORY))
    return gain, joint[HISTORY:, HISTORY:] - gain @ cross.conj().T


def test_the_mean_is_the_lmmse_forecast(wiener):
    series = np.exp(2j * np.pi * 0.06 * np.arange(HISTORY)) + RNG.normal(size=(HISTORY, 2)) @ [
        0.1,
        0.1j,
    ]
    x, _ = BAND.project(jnp.asarray(series[None]))
    forecast = BAND.extrapolate(wiener.spectrum[:, None] * jax.jit(Wiener.correlate)(wiener, x))
    np.testing.assert_allclose(
        forecast[0], textbook(float(wiener.noise[0, 0]))[0] @ series, atol=5e-3
    )


def test_draws_have_the_posterior_covariance(wiener):
    # The draws are linear in their noise, so a basis of it gives their covariance exactly.
    basis = np.eye(2 * (BINS + BAND.rank)).reshape(-1, 2, BINS + BAND.rank)
    responses = np.asarray(BAND.extrapolate(jax.jit(Wiener.deviation)(wiener, basis)))
    expected = textbook(float(wiener.noise[0, 0]))[1]
    np.testing.assert_allclose(responses.T @ responses.conj(), expected, rtol=0.02)


@pytest.mark.parametrize("history", [4, 30, 60])
def test_the_whitener_inverts_the_cholesky_factor(history):
    band, noise = Band(0.15, BINS, history, HORIZON), jnp.full((1, 1), 0.05)
    wiener = jax.jit(Wiener.factorise, static_argnums=0)(band, SPECTRUM[None], noise)
    covariance = (band.atoms * SPECTRUM) @ band.atoms.T + wiener.noise[0, 0] * np.eye(band.rank)
    expected = np.linalg.inv(np.linalg.cholesky(np.asarray(covariance, float)))
    np.testing.assert_allclose(wiener.whitener[0], expected, atol=1e-3)


def test_noise_is_measured_outside_the_band():
    noise = RNG.normal(size=(2000, HISTORY, 2)) @ [0.1, 0.1j]
    _, estimate = BAND.project(jnp.asarray(noise + 3 * np.exp(0.7j * np.arange(HISTORY))))
    assert estimate.mean() == pytest.approx(0.02, rel=0.03)
