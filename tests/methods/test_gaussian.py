"""For Gaussian data every method's ideal network, and its flow, have closed forms."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jchgen import UserError
from jchgen.methods.diffusion import Diffusion
from jchgen.methods.flow_matching import FlowMatching
from jchgen.methods.interface import Network
from jchgen.methods.mean_flow import MeanFlow
from jchgen.tasks import load_config

SPREAD = 0.5
LEVELS = Diffusion().levels
NOISE = jnp.linspace(-2, 2, 10).reshape(5, 2)
MEANS = jnp.linspace(-1, 1, 5)[:, None]  # the condition of a row is its mean


@pytest.fixture(autouse=True)
def _strict_broadcasting():
    with jax.numpy_rank_promotion("raise"):
        yield


def width(t):
    return jnp.sqrt((1 - t) ** 2 * SPREAD**2 + t**2)


def ideal_velocity(x, t, mean):
    return (t - (1 - t) * SPREAD**2) / width(t) ** 2 * (x - (1 - t) * mean) - mean


def ideal_noise(x, t, mean):
    scales = jnp.asarray(Diffusion().signal_and_noise())[jnp.round(t[:, 0] * LEVELS).astype(int)]
    alpha, sigma = scales[:, :1], scales[:, 1:]
    return sigma * (x - alpha * mean) / (alpha**2 * SPREAD**2 + sigma**2)


def ideal_mean_flow(x, times, mean):
    """x − t·u, where u carries x along the flow from t to r, in a form that holds at r = t."""
    t, r = times[:, :1], times[:, :1] - times[:, 1:]
    slope = (t + r - (2 - t - r) * SPREAD**2) / (width(t) * (width(t) + width(r)))
    return x - jnp.maximum(t, 0.05) * (slope * (x - (1 - t) * mean) - mean)


def loss_of(method, network, rows=200_000):
    mean_key, data_key, key = jax.random.split(jax.random.key(0), 3)
    means = jax.random.uniform(mean_key, (rows, 1), minval=-1)
    data = means + SPREAD * jax.random.normal(data_key, (rows, 2))
    return method.loss(lambda *inputs: (network(*inputs), "state"), key, data, means)


@pytest.mark.parametrize(
    ("method", "ideal"), [(FlowMatching(), ideal_velocity), (Diffusion(), ideal_noise)]
)
def test_samplers_converge_to_the_exact_flow_at_first_order(method, ideal):
    exact = MEANS + SPREAD * NOISE
    errors = [
        abs(method.sample(Network(ideal), NOISE, MEANS, n) - exact).max() for n in (25, 50, 1000)
    ]
    assert errors[0] / errors[1] == pytest.approx(2, abs=0.2)
    assert errors[2] < 0.01


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_mean_flow_is_exact_in_any_number_of_steps(steps):
    samples = MeanFlow().sample(Network(ideal_mean_flow), NOISE, MEANS, steps)
    np.testing.assert_allclose(samples, MEANS + SPREAD * NOISE, atol=1e-5)


def test_flow_matching_loss_at_the_optimum_is_the_conditional_variance():
    # Var(v | x_t) = σ² / width(t)², whose integral over t is πσ/2.
    loss, (_, state) = loss_of(FlowMatching(), ideal_velocity)
    assert loss == pytest.approx(np.pi * SPREAD / 2, rel=0.01)
    assert state == "state"


def test_diffusion_loss_at_the_optimum_is_the_conditional_variance():
    alpha, sigma = Diffusion().signal_and_noise()[1:].T
    expected = np.mean((alpha * SPREAD) ** 2 / ((alpha * SPREAD) ** 2 + sigma**2))
    assert loss_of(Diffusion(condition_dropout=0.0), ideal_noise)[0] == pytest.approx(
        expected, rel=0.02
    )


@pytest.mark.parametrize(
    "options", [{}, {"predicts": "velocity", "times": "logit_normal", "own_tangent": False}]
)
def test_the_true_mean_velocity_is_a_fixed_point_of_the_mean_flow_loss(options):
    method = MeanFlow(weight_power=0.0, interval_share=1.0, **options)

    def gradient(network):
        def loss(nudge):
            def nudged(x, times, mean):
                t, gap = times[:, :1], times[:, 1:]
                clean = network(x, times, mean) + t * gap * (nudge[0] * x + nudge[1] * mean)
                return (x - clean) / jnp.maximum(t, 0.05) if options else clean

            return loss_of(method, nudged)[0]

        return abs(jax.jit(jax.grad(loss))(jnp.zeros(2))).max()

    def instantaneous(x, times, mean):
        return ideal_mean_flow(x, times * jnp.array([[1, 0]]), mean)

    assert gradient(ideal_mean_flow) < 0.002
    assert gradient(instantaneous) > 0.02


def test_the_diffusion_schedule_ends_in_noise():
    assert Diffusion().signal_and_noise()[-1, 0] < 0.01


def test_guidance_pushes_the_mean_and_costs_nothing_at_zero():
    calls = []

    def counted(*inputs):
        calls.append(1)
        return ideal_noise(*inputs)

    Diffusion().sample(Network(counted), NOISE, MEANS, 10)
    assert len(calls) == 1
    guided = Diffusion(guidance=1.0).sample(Network(ideal_noise), NOISE, MEANS, 1000)
    np.testing.assert_allclose(guided, 2 * MEANS + SPREAD * NOISE, atol=0.02)


def test_condition_dropout_zeroes_its_share_of_rows():
    def network(x, t, condition):
        return x, (condition == 0).mean()

    ones = jnp.ones((20_000, 1))
    _, (_, share) = Diffusion(condition_dropout=0.1).loss(network, jax.random.key(0), ones, ones)
    assert share == pytest.approx(0.1, abs=0.01)


def test_clipping_bounds_the_samples():
    assert (
        abs(Diffusion(clip=0.25).sample(Network(ideal_noise), NOISE, MEANS, 20)).max()
        <= 0.25 + 1e-6
    )


def test_more_steps_than_levels_are_refused():
    with pytest.raises(UserError, match="1000 levels"):
        Diffusion().sample(Network(ideal_noise), NOISE, MEANS, 1001)


def ideal_output(method):
    def network(x, t, mean):
        levels = jnp.round(t[:, 0] * method.levels).astype(int)
        alpha, sigma = jnp.asarray(method.signal_and_noise())[levels].T[..., None]
        clean = mean + alpha * SPREAD**2 * (x - alpha * mean) / (alpha**2 * SPREAD**2 + sigma**2)
        return clean if method.predicts == "data" else (alpha * x - clean) / sigma

    return network


@pytest.mark.parametrize(
    "options",
    [
        {"predicts": "data"},
        {"predicts": "velocity"},
        {"predicts": "data", "levels": 2000, "spacing": "leading"},
    ],
)
def test_diffusion_on_the_cosine_schedule_follows_the_exact_flow(options):
    method = Diffusion(schedule="cosine", **options)
    samples = method.sample(Network(ideal_output(method)), NOISE, MEANS, 1000)
    np.testing.assert_allclose(samples, MEANS + SPREAD * NOISE, atol=0.01)


def test_the_velocitys_loss_at_the_optimum_is_its_conditional_variance():
    method = Diffusion(schedule="cosine", predicts="velocity", condition_dropout=0.0)
    alpha, sigma = method.signal_and_noise()[1:].T
    expected = np.mean(SPREAD**2 / ((alpha * SPREAD) ** 2 + sigma**2))
    assert loss_of(method, ideal_output(method))[0] == pytest.approx(expected, rel=0.02)


def test_the_prediction_papers_diffusion_has_its_steps_and_its_loss():
    method = load_config("forecast_diffusion").method
    assert method.step_levels(3).tolist() == [1333, 667, 1, 0]
    assert method.step_levels(1).tolist() == [2000, 0]
    assert method.step_times(3)[:, 0].round(2).tolist() == [0.67, 0.33, 0]
    for missed, expected in ((0.01, 0.01**2 / 2), (2.0, 0.016 * (2 - 0.008))):
        data = jnp.full((4, 2), missed)
        loss, (figures, _) = method.loss(lambda x, *_: (0 * x, {}), jax.random.key(0), data, data)
        assert (loss, figures["error"]) == pytest.approx((expected, missed**2))


@pytest.mark.parametrize("method", [FlowMatching(), MeanFlow(), Diffusion(guidance=1.0)])
def test_embeddings_are_made_outside_the_loop(method):
    def body(x, times, mean):
        return x * times[:, :1] + mean

    def whole(x, times, mean):
        return body(x, jnp.sin(times), jnp.cos(mean))

    staged = Network(body, jnp.sin, jnp.cos, unroll=2)
    expected = method.sample(Network(whole), NOISE, MEANS, 4)
    np.testing.assert_allclose(method.sample(staged, NOISE, MEANS, 4), expected, 1e-4)
    steps = jax.make_jaxpr(lambda x, mean: method.sample(staged, x, mean, 4))(NOISE, MEANS).eqns
    (loop,) = (str(step) for step in steps if step.primitive.name == "scan")
    assert not re.search(r"\b(sin|cos)\b", loop)
