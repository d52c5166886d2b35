import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Timing
from jchgen.forecast.evaluation import baselines, metrics
from jchgen.forecast.model import ForecastModel
from jchgen.forecast.noise import with_noise
from jchgen.radio.panels import Panel
from jchgen.simulate.random_links import RandomLink
from jchgen.training.run_files import PRETRAINED
from tests.forecast.conftest import nmse_db


@pytest.fixture(scope="module")
def model(pretrained):
    return pretrained


@pytest.fixture(scope="module")
def draws(model, cdl):
    return model.predict(cdl[0])


def test_the_weights_are_small_and_hold_no_path():
    content = b"".join(path.read_bytes() for path in PRETRAINED.rglob("*") if path.is_file())
    assert len(content) < 5_000_000
    assert b"/tmp" not in content


def test_it_beats_wiener_with_honest_intervals(cdl, draws):
    history, future = cdl
    scores = metrics.summarise(metrics.per_frame(future, draws, np.ones(len(future))))
    assert scores["nmse_db"] < nmse_db(baselines.wiener(history, 10), future) - 2
    np.testing.assert_allclose(*scores["reliability"].values(), atol=0.03)


def test_draws_stray_as_smoothly_as_the_truth_does(cdl, draws):
    def correlation_of_adjacent_frames(x):
        x = x / np.linalg.norm(x, axis=(-2, -1), keepdims=True)
        return abs((x[..., 1:, :, :] * x[..., :-1, :, :].conj()).sum((-2, -1))).mean()

    mean = draws.mean(axis=1)
    drawn = correlation_of_adjacent_frames(draws - mean[:, None])
    assert drawn == pytest.approx(correlation_of_adjacent_frames(cdl[1] - mean), abs=0.02)
    assert drawn > 0.9


@pytest.mark.parametrize("scale", [1e-6, 1e-25, 1e20])
def test_scaling_the_history_scales_the_forecast(model, cdl, draws, scale):
    scaled = model.predict(cdl[0][:2] * np.float32(scale)).astype(complex)
    assert nmse_db(scaled / scale, draws[:2]) < -55


def test_a_draw_depends_only_on_seed_and_row(model, cdl, draws):
    assert nmse_db(model.predict(cdl[0][5:7], first=5), draws[5:7]) < -55
    assert nmse_db(model.predict(cdl[0][5:7], first=5, seed=1), draws[5:7]) > -30


def test_only_the_last_128_frames_are_read(model, cdl):
    longer = np.concatenate([cdl[0][:1]] * 5, axis=1)
    np.testing.assert_array_equal(model.usable("history", longer), longer[:, 22:])


def test_the_stream_gives_what_predict_gives_and_survives_bad_frames(model, cdl):
    frames = np.concatenate([cdl[0][0], 0 * cdl[1][0, :1], cdl[1][0, 1:2]])
    stream = model.stream()
    assert all(stream.push(frame) is None for frame in frames[:29])
    for bad, message in (
        ((np.nan * frames[0],), "NaN"),
        ((frames[0, :3],), "shape"),
        ((frames[0], 1.0), "a time with every frame"),
    ):
        with pytest.raises(UserError, match=message):
            stream.push(*bad)
    for end in (30, 31, 32):
        expected = model.predict(frames[end - 30 : end], draws=None)[0]
        np.testing.assert_array_equal(ahead := stream.push(frames[end - 1]), expected)
    assert nmse_db(ahead[0], cdl[1][0, 2]) < -15
    assert [stream.push(0 * frames[0]) is None for _ in range(30)][-1]


def test_a_stream_with_times_bridges_a_lost_frame(model, cdl):
    stream, frames = model.stream(), np.concatenate([cdl[0][0], cdl[1][0]])
    *_, ahead = (stream.push(frames[at], 1e-3 * at) for at in range(31) if at != 28)
    assert nmse_db(ahead[0], frames[31]) < -15
    with pytest.raises(UserError, match=r"the one before had 0\.03"):
        stream.push(frames[31], 0.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "count"),
    [
        (RandomLink(Panel(1, 1), 1, 4, 1, doppler=(0.01, 0.1), odd=0), 200),
        (RandomLink(Panel(4, 2, 2), 13, 11, 5, doppler=(0.2, 0.4), odd=0), 24),
        (RandomLink(Panel(1, 2), 300, 128, 32, doppler=(0.01, 0.05), odd=0), 4),
    ],
)
def test_the_same_weights_serve_other_links(model, link, count):
    keys = jax.random.split(jax.random.key(2**31), count)
    csi = np.asarray(jax.jit(lambda keys: jax.lax.map(link.sequence, keys).csi)(keys))
    history, future = np.split(csi, [link.history], axis=1)
    history = np.asarray(with_noise(jax.random.key(0), history, (20.0, 20.0)))
    draws = model.predict(history, horizon=link.horizon, link=Timing(panel=link.panel))
    assert nmse_db(draws.mean(axis=1), future) < nmse_db(
        baselines.wiener(history, link.horizon), future
    )
    scores = metrics.summarise(metrics.per_frame(future, draws, np.ones(count)))
    assert scores["coverage90"] == pytest.approx(0.9, abs=0.07)


@pytest.mark.slow
def test_the_pure_form_works_under_jit_and_vmap_in_bfloat16(model, cdl):
    history, future = cdl[0][:8], cdl[1][:8]
    family = replace(model.family, config=replace(model.config, precision="bfloat16"))
    rounded = ForecastModel.of(family, model.variables)
    generate = jax.jit(jax.vmap(lambda key, past: rounded.generate(key, past, draws=30)))
    mean = generate(jax.random.split(jax.random.key(0), 8), history).mean(axis=1)
    assert nmse_db(mean, future) < nmse_db(model.predict(history).mean(axis=1), future) + 0.2


def test_noise_is_not_taken_for_speed(model, cdl):
    history = np.asarray(with_noise(jax.random.key(1), cdl[0], (-30.0, 0.0)))
    assert np.isfinite(model.predict(history)).all()


def test_the_commands_predict_and_evaluate(jchgen_command, capsys, model, cdl, draws):
    np.savez("history.npz", csi=cdl[0], frame_period_s=33.3e-6)
    jchgen_command("predict", "pretrained", "--history", "history.npz", "--out", "out.npz")
    assert nmse_db(np.load("out.npz")["csi"], draws) < -55
    assert np.load("out.npz")["frame_period_s"] == 33.3e-6

    jchgen_command(
        "predict", "pretrained", "--history", "history.npz", "--best-guess", "--out", "best.npz"
    )
    assert nmse_db(np.load("best.npz")["csi"], model.predict(cdl[0], draws=None)) < -55
    assert "Of 24 sequence(s), found nothing to repair." in capsys.readouterr().err

    np.save("test.npy", np.concatenate(cdl, axis=1)[:6])
    jchgen_command(
        "evaluate", "pretrained", "--data", "test.npy", "--snr-db", 0, 30, "--out", "report"
    )
    report = json.loads(Path("report/metrics.json").read_text())
    errors = {
        name: [scores[snr]["nmse_db"] for snr in ("0 dB", "30 dB")]
        for name, scores in (report["runs"] | report["baselines"]).items()
    }
    assert (
        errors["pretrained"][1] < errors["pretrained"][0] < errors["wiener"][0] < errors["hold"][0]
    )
    assert Path("report/forecast.png").read_bytes().startswith(b"\x89PNG")


def with_value(history, value):
    history[1, 7] = value
    return history


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda x: x * (np.arange(30) < 3)[:, None, None], "", "3 are not all zeros"),
        (lambda x: with_value(x, np.nan), "", "NaN or infinite value in row 1"),
        (lambda x: x[:, :3], "", "has 3 frame(s)"),
        (lambda x: np.ones((1, 4, 257, 1024), "c8"), "", "may be at most 262,144"),
        (lambda x: x[0, 0], "", "expected the axes [user frame bs subcarrier]"),
        (lambda x: x.real, "", "must be complex"),
        (lambda x: x, "--horizon 33", "at most 32"),
        (lambda x: x, "--best-guess --draws 2", "--draws does not apply"),
        (lambda x: x, "--draws 1001", "draws is 1001"),
    ],
)
def test_input_that_it_cannot_serve_is_explained(refusal, cdl, change, flags, message):
    np.savez("history.npz", csi=change(cdl[0][:2].copy()))
    command = ["predict", "pretrained", "--history", "history.npz", "--out", "out.npz"]
    assert message in refusal(*command, *flags.split())


def test_the_two_tasks_are_not_mixed_up(refusal, site_run, site_file, cdl):
    np.save("history.npy", cdl[0][:1])
    out = ["--out", "out.npz"]
    assert "forecast run" in refusal("sample", "pretrained", "--count", 1, *out)
    assert "site run" in refusal("predict", site_run, "--history", "history.npy", *out)
    assert "not CSI sequences" in refusal("predict", "pretrained", "--history", site_file, *out)
    assert "not a site's" in refusal("train", "--config", "cfmm", "--data", "history.npy")


def test_a_model_of_one_link_refuses_what_it_cannot_take():
    model = jchgen.load(Path(__file__).parents[1] / "released/format2/forecast_fast")
    frames = np.arange(model.config.history)
    history = np.ones((1, len(frames), *model.grid), np.complex64)
    for change, times_s, message in (
        (lambda x: x[..., :1], None, "which takes any shape"),
        (lambda x: x * (frames != 2)[:, None, None], None, "which takes gaps"),
        (lambda x: x, frames**1.5, "needs even ones"),
    ):
        with pytest.raises(UserError, match=message):
            model.predict(change(history), times_s=times_s, draws=None)
