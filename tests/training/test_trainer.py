import json
import os
import signal
from dataclasses import replace

import jax
import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data import pipeline
from jchgen.data.dataset import Dataset, cut
from jchgen.site.training import train
from jchgen.training import trainer
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.config import Optimizer, TrainConfig
from jchgen.training.monitor import Monitor
from jchgen.training.step import Objective, Stepper


@pytest.fixture
def dataset(site, make_samples):
    return Dataset("site", site, cut(make_samples(400), 50))


@pytest.fixture
def config(small_config):
    return replace(small_config, steps=230, validations=0)


def fingerprint(run):
    return jchgen.load(run).fingerprint()


def logged_steps(run):
    return [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture
def on_step(monkeypatch):
    """Arrange for `act(state)` to replace the state when training reaches a step."""
    begin = Stepper.__init__

    def arrange(step, act):
        def watch(self, *arguments):
            begin(self, *arguments)
            advance = self.advance

            def watched(*arguments):
                state, figures = advance(*arguments)
                return (act(state) if state.step == step else state), figures

            watched.lower, self.advance = advance.lower, watched

        monkeypatch.setattr(Stepper, "__init__", watch)

    return arrange


@pytest.mark.parametrize(
    "resident_bytes", [2**30, pytest.param(0, marks=pytest.mark.slow)], ids=["resident", "streamed"]
)
def test_a_stopped_run_resumes_to_the_same_weights(
    tmp_path, dataset, config, on_step, monkeypatch, resident_bytes
):
    monkeypatch.setattr(pipeline, "RESIDENT_BYTES", resident_bytes)
    train(config, dataset, tmp_path / "unbroken")

    on_step(137, lambda state: os.kill(os.getpid(), signal.SIGTERM) or state)
    with pytest.raises(KeyboardInterrupt):
        train(config, dataset, tmp_path / "run")
    assert (tmp_path / "run/checkpoints/137").is_dir()
    files = filter(os.path.isfile, (tmp_path / "run").rglob("*"))
    assert not any(bytes(tmp_path) in path.read_bytes() for path in files)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    train(replace(config, checkpoint_seconds=999), dataset, moved)

    assert fingerprint(moved) == fingerprint(tmp_path / "unbroken")
    assert logged_steps(moved) == [100, 200, 230]
    assert list((moved / "tensorboard").glob("events.out.tfevents.*"))


def test_many_steps_per_dispatch_learn_the_same(tmp_path, dataset, config, monkeypatch, capsys):
    monkeypatch.setattr("jchgen.training.monitor.SECONDS_TO_ESTIMATE", 1e-9)
    channels = []
    for steps in (1, 50):
        train(replace(config, steps_per_dispatch=steps), dataset, tmp_path / str(steps))
        channels.append(jchgen.load(tmp_path / str(steps)).sample([[30.0, 20.0]]))
    np.testing.assert_allclose(*channels, rtol=1e-2)
    assert capsys.readouterr().err.count("Expected time") == 2


def test_a_finished_run_is_left_alone(site_run, dataset, small_config):
    before = fingerprint(site_run), logged_steps(site_run)
    train(small_config, dataset, site_run)
    assert (fingerprint(site_run), logged_steps(site_run)) == before


def test_another_config_dataset_or_folder_is_refused(site_run, dataset, small_config):
    slower = replace(small_config.optimizer, learning_rate=1e-5)
    with pytest.raises(UserError, match=r"another config: optimizer\.learning_rate"):
        train(replace(small_config, optimizer=slower), dataset, site_run)
    with pytest.raises(UserError, match="another dataset"):
        train(small_config, replace(dataset, blocks=dataset.blocks[1:]), site_run)
    with pytest.raises(UserError, match="not a run folder"):
        train(small_config, dataset, site_run.parent)


def test_divergence_stops_and_keeps_the_last_checkpoint(tmp_path, dataset, config, on_step):
    def poisoned(state):
        return state._replace(
            optimizer=jax.tree.map(lambda x: x * 0 / 0 if x.ndim else x, state.optimizer)
        )

    on_step(3, poisoned)
    with pytest.raises(UserError, match="diverged"):
        train(replace(config, checkpoint_seconds=0), dataset, tmp_path)
    assert np.isfinite(jchgen.load(tmp_path).sample([[30.0, 20.0]])).all()


def test_the_average_follows_its_recurrence_and_the_state_is_donated():
    def loss(variables, key, batch):
        return variables["params"]["w"], ({}, {})

    objective = Objective(lambda key: {"params": {"w": jax.numpy.zeros(())}}, loss)
    stepper = Stepper.of(objective, TrainConfig(optimizer=Optimizer(1.0, ema_decay=0.5)), 20)
    initial = jax.jit(stepper.initial_state)()
    state, _ = stepper.advance(initial, {}, 20)

    expected = 0.0
    for step in range(1, 21):  # under a constant gradient, Adam moves by its rate each step
        decay = min(0.5, step / (step + 9))
        expected = decay * expected + (1 - decay) * -step
    assert state.variables["params"]["w"] == pytest.approx(-20, rel=1e-4)
    assert state.average["params"]["w"] == pytest.approx(expected, rel=1e-4)
    assert initial.variables["params"]["w"].is_deleted()


def climb(run, validate=None, calibrate=None, **settings):
    """Trains one weight, which Adam raises by 0.01 a step, and returns the one that is kept."""

    def loss(variables, key, batch):
        return -variables["params"]["w"], ({"error": variables["params"]["w"]}, {})

    def initialise(key):
        return {"params": {"w": jax.numpy.zeros(())}}

    def scores(variables):
        return {"miss": validate(float(variables["params"]["w"]))}

    objective = Objective(initialise, loss, validate and scores, "miss", calibrate)
    config = TrainConfig(optimizer=Optimizer(0.01), batch_size=1, validations=5, **settings)
    run.mkdir(exist_ok=True)
    trainer.fit(objective, pipeline.NoFeed(1), config, 450, run)
    return Checkpoints(run).load_weights(initialise(None))["params"]["w"]


@pytest.mark.parametrize(
    ("keep", "validate", "kept"),
    [
        ("best", lambda w: abs(w - 2.1), 2),
        ("best", lambda w: np.nan if w < 2.5 else w, 3),
        ("best", lambda w: -w, 4.5),
        ("best", None, 4.5),
        ("last", lambda w: abs(w - 2.1), 4.5),
    ],
)
def test_the_weights_that_are_kept_and_calibrated(tmp_path, keep, validate, kept):
    def calibrate(variables):
        return {"params": {"w": variables["params"]["w"] + np.float32(0.25)}}

    assert climb(tmp_path, validate, calibrate, keep=keep) == pytest.approx(kept + 0.25, abs=1e-3)


@pytest.mark.parametrize("stop_at", [50, 200, 250, 400])
def test_the_best_weights_outlive_a_stop(tmp_path, on_step, stop_at):
    on_step(stop_at, lambda state: os.kill(os.getpid(), signal.SIGTERM) or state)
    with pytest.raises(KeyboardInterrupt):
        climb(tmp_path, lambda w: abs(w - 2.1), keep="best")
    assert climb(tmp_path, lambda w: abs(w - 2.1), keep="best") == pytest.approx(2, abs=1e-3)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["validation/miss"] == pytest.approx(2.4, abs=1e-3)


@pytest.mark.parametrize("per_dispatch", [1, 30, 100])
def test_the_step_compiles_once_and_its_figures_are_read_a_dispatch_later(
    tmp_path, monkeypatch, caplog, per_dispatch
):
    events, device_get, dispatched = [], jax.device_get, Monitor.dispatched

    def fetch(value):
        events.append(("read", value[0]))
        return device_get(value)

    def queued(self, step, sums):
        events.append(("queued", step))
        dispatched(self, step, sums)

    monkeypatch.setattr(jax, "device_get", lambda x: (fetch if type(x) is tuple else device_get)(x))
    monkeypatch.setattr(Monitor, "dispatched", queued)
    with jax.log_compiles():
        climb(tmp_path, steps_per_dispatch=per_dispatch)
    assert caplog.text.count("Compiling jit(_advance)") == 1
    assert [event for event, _ in events[:3]] == ["queued", "queued", "read"]
    log = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [entry["step"] for entry in log] == [100, 200, 300, 400, 450]
    means = [0.495, 1.495, 2.495, 3.495, 4.245]
    assert [entry["error"] for entry in log] == pytest.approx(means, abs=1e-3)


def test_a_batch_that_never_fitted_may_shrink_in_the_same_folder(
    tmp_path, dataset, config, on_step
):
    def full(state):
        raise MemoryError

    on_step(1, full)
    with pytest.raises(MemoryError):
        train(config, dataset, tmp_path)
    on_step(0, full)
    train(replace(config, batch_size=8), dataset, tmp_path)
    assert jchgen.load(tmp_path).config.batch_size == 8
    with pytest.raises(UserError, match="batch_size is 8 there and 4 here"):
        train(replace(config, batch_size=4), dataset, tmp_path)
