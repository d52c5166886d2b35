import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jchgen
from jchgen.forecast.autoregressive import AutoregressiveFamily, Sizes
from jchgen.forecast.model import ForecastModel
from jchgen.forecast.training import train
from jchgen.simulate.synthetic import Synthetic
from jchgen.tasks import load_config


def parameters(config):
    shapes = jax.eval_shape(AutoregressiveFamily(config, (16, 16)).initialise, jax.random.key(0))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def test_the_papers_network_has_its_size():
    config = load_config("forecast_meanflow")
    encoder = parameters(replace(config, point=True))
    assert round(parameters(config) / 1e6, 3) == 2.209
    assert round((parameters(config) - encoder) / 1e6, 3) == 1.459


@pytest.mark.parametrize("name", ["forecast_meanflow", "forecast_diffusion"])
@pytest.mark.parametrize("variant", [{}, {"prior": False}, {"point": True}])
def test_every_variant_has_a_loss_and_a_rollout_on_an_odd_grid(name, variant):
    config = replace(load_config(name), network=Sizes(8, 4), precision="bfloat16", **variant)
    family = AutoregressiveFamily(config, (3, 5))
    task, key = family.objective(), jax.random.key(0)
    variables = jax.eval_shape(task.initialise, key)
    csi = jnp.ones((4, 40, 3, 5), jnp.complex64)
    loss, _ = jax.eval_shape(task.loss, variables, key, {"csi": csi})
    assert (loss.shape, loss.dtype) == ((), jnp.float32)

    model = ForecastModel.of(family, jax.tree.map(lambda x: np.zeros(x.shape, "f"), variables))
    rollout = partial(model.generate, draws=2, horizon=13)
    assert jax.eval_shape(rollout, key, csi).shape == (4, 2, 13, 3, 5)


def test_rolling_out_equals_encoding_the_growing_history_afresh():
    config = replace(load_config("forecast_meanflow"), network=Sizes(8, 4), point=True)
    history = jax.random.normal(jax.random.key(0), (2, 5, 3, 4), jnp.complex64)
    family = AutoregressiveFamily(config, (3, 4))
    variables = jax.jit(family.initialise)(jax.random.key(1))
    forecast = jax.jit(
        lambda past, horizon: family.forecast(variables, None, past, horizon, None)[:, 0],
        static_argnums=1,
    )
    three = forecast(history, 3)
    afresh = forecast(jnp.concatenate([history, three[:, :2]], axis=1), 1)
    np.testing.assert_allclose(three[:, 2:], afresh, atol=1e-5)


@pytest.mark.parametrize("name", ["forecast_meanflow", "forecast_diffusion"])
@pytest.mark.parametrize("prior", [True, False])
def test_an_ideal_generator_has_no_loss_and_hits_its_target(monkeypatch, name, prior):
    """MeanFlow's generator works on Y, and diffusion's on Y − μ."""
    config = replace(load_config(name), network=Sizes(8, 4), prior=prior)
    history, future = jnp.ones((8, 4, 2, 2), jnp.complex64), jnp.full((8, 1, 2, 2), 1 - 2j)
    target = 2**0.5 * jnp.array([1.0, -2.0])
    family = AutoregressiveFamily(config, (2, 2))
    point = replace(family, config=replace(config, point=True))
    variables = jax.jit(point.initialise)(jax.random.key(0))
    encoder = jax.tree.map(jnp.zeros_like, variables["params"]["encoder"])
    encoder["mean"]["bias"] = mean = jnp.array([0.5, 3.0])

    class Ideal:
        dtype = jnp.float32

        def apply(self, weights, *inputs, method):
            if method == "embed_times":
                return jnp.asarray(inputs[0])
            x, times, _ = inputs
            if name == "forecast_meanflow":
                return (x - target) / times[:, :1, None, None]
            return jnp.broadcast_to(target - prior * mean, x.shape)

    monkeypatch.setattr(AutoregressiveFamily, "generator", Ideal())
    variables = {"params": {"encoder": encoder, "generator": {}}}
    _, (figures, _) = jax.jit(family.loss)(variables, jax.random.key(0), history, future)
    assert figures["error"] < 1e-6
    keys = jax.random.split(jax.random.key(0), (8, 2))
    draws = jax.jit(lambda: family.forecast(variables, keys, history, 2, family.steps))()
    np.testing.assert_allclose(draws, 1 - 2j, atol=1e-4)


def test_no_future_frame_reaches_the_input(monkeypatch):
    def history_as_loss(self, variables, key, history, future):
        return history

    monkeypatch.setattr(AutoregressiveFamily, "loss", history_as_loss)
    family = AutoregressiveFamily(load_config("forecast_meanflow"), (2, 2))
    seen = partial(family.objective().loss, {}, jax.random.key(0))
    csi = jax.random.normal(jax.random.key(1), (3, 40, 2, 2), jnp.complex64)
    np.testing.assert_array_equal(seen({"csi": csi}), seen({"csi": csi.at[:, 30:].multiply(1e6)}))


@pytest.mark.slow
def test_the_point_predictor_learns_from_simulated_sequences(tmp_path):
    config = load_config("forecast_meanflow")
    link = Synthetic(antennas=2, subcarriers=2)
    config = replace(
        config,
        network=Sizes(8, 16),
        point=True,
        synthetic=link,
        history=6,
        horizon=1,
        snr_db=(30.0, 30.0),
        steps=300,
        batch_size=16,
        validations=1,
        optimizer=replace(config.optimizer, learning_rate=1e-2),
    )
    train(config, None, tmp_path)
    history, future = np.split(link.held_out("test", 100, 7), [6], axis=1)
    forecast = jchgen.load(tmp_path).predict(history, draws=None)
    assert np.linalg.norm(forecast - future) < np.linalg.norm(history[:, -1:] - future)


@pytest.mark.slow
def test_one_flag_fine_tunes_on_a_recording_of_another_shape(jchgen_command, capsys):
    recording = Synthetic(antennas=3, subcarriers=5).held_out("test", 8, 600) * 1e-7
    np.savez("recording.npz", csi=recording)
    flags = "--steps 10 --holdout 0.5 --validations 0 --grids 1"
    jchgen_command("train", "--data", "recording.npz", "--init", "pretrained", *flags.split())
    tuned, shipped = (jchgen.load(run).variables for run in ("runs/forecast_fast", "pretrained"))
    moved = jax.tree.map(lambda a, b: abs(a - b).max(), tuned["params"], shipped["params"])
    assert 0 < max(jax.tree.leaves(moved)) < 0.01

    flags = "--data recording.npz --snr-db 10 --draws 19 --out report"
    jchgen_command("evaluate", "runs/forecast_fast", *flags.split())
    assert "only its test split" in capsys.readouterr().err
    report = json.loads(Path("report/metrics.json").read_text())
    scores = report["runs"]["runs/forecast_fast"]["10 dB"]
    assert report["test_samples"] == 114
    assert scores["nmse_db"] < report["baselines"]["wiener"]["10 dB"]["nmse_db"]
    assert scores["coverage90"] == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--init pretrained --network.width 32", "other shapes"),
        ("--config forecast_wiener --init pretrained", "of the kind any_link"),
        ("--init missing", "missing: no such file"),
        ("--config forecast_wiener --synthetic.speed-kmh 400 500", "--network.max-doppler"),
        ("--epochs 3", "give --steps"),
    ],
)
def test_a_run_that_cannot_work_is_refused(refusal, flags, message):
    small = (
        "--config forecast_fast " * ("--config" not in flags)
        + "--synthetic.antennas 4 --synthetic.subcarriers 4"
    )
    assert message in refusal("train", *small.split(), *flags.split())
