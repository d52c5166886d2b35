import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.forecast.evaluation import baselines, metrics
from jchgen.forecast.model import ForecastModel
from jchgen.forecast.noise import with_noise
from jchgen.training.run_files import PRETRAINED


@pytest.fixture(scope="module")
def model():
    return jchgen.load("pretrained")


@pytest.fixture(scope="module")
def draws(model, cdl):
    return model.predict(cdl[0])


def nmse_db(forecast, future):
    return 20 * np.log10(np.linalg.norm(forecast - future) / np.linalg.norm(future) + 1e-12)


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


def test_a_draw_depends_only_on_seed_and_row_and_the_last_frames(model, cdl, draws):
    longer = np.concatenate([1e3 * cdl[1][5:7], cdl[0][5:7]], axis=1)
    assert nmse_db(model.predict(longer, first=5), draws[5:7]) < -55
    assert nmse_db(model.predict(longer, first=5, seed=1), draws[5:7]) > -30


def test_the_stream_gives_what_predict_gives_and_survives_a_bad_frame(model, cdl):
    frames = np.concatenate([cdl[0][0], cdl[1][0, :1]])
    stream = model.stream()
    assert all(stream.push(frame) is None for frame in frames[:29])
    for bad, message in (
        (0 * frames[0], "zeros"),
        (np.nan * frames[0], "NaN"),
        (frames[0, :3], "shape"),
    ):
        with pytest.raises(UserError, match=message):
            stream.push(bad)
    for end in (30, 31):
        expected = model.predict(frames[:end], draws=None)[0]
        np.testing.assert_array_equal(stream.push(frames[end - 1]), expected)


@pytest.mark.slow
def test_the_pure_form_works_under_jit_and_vmap_in_bfloat16(model, cdl):
    history, future = cdl[0][:8], cdl[1][:8]
    family = replace(model.family, config=replace(model.config, precision="bfloat16"))
    rounded = ForecastModel.of(family, model.variables)
    generate = jax.jit(jax.vmap(lambda key, past: rounded.generate(key, past, draws=30)))
    mean = generate(jax.random.split(jax.random.key(0), 8), history).mean(axis=1)
    assert nmse_db(mean, future) < nmse_db(model.predict(history).mean(axis=1), future) + 0.2


@pytest.mark.parametrize(
    ("doppler", "most_db"), [(0.0, -20), (0.1, -20), (-0.12, -20), (-0.14, -10)]
)
def test_a_lone_noiseless_path_is_followed(model, doppler, most_db):
    """Less closely at the band's edge, where training has few paths."""
    csi = np.exp(2j * np.pi * doppler * np.arange(40))[None, :, None, None] * np.ones((16, 16))
    assert nmse_db(model.predict(csi[:, :30]), csi[:, None, 30:]) - 10 * np.log10(30) < most_db


def test_noise_is_not_taken_for_speed(model, cdl):
    history = np.asarray(with_noise(jax.random.key(1), cdl[0], (-30.0, 0.0)))
    assert np.isfinite(model.predict(history)).all()


def test_the_commands_predict_and_evaluate(jchgen_command, model, cdl, draws):
    np.savez("history.npz", csi=cdl[0], frame_period_s=33.3e-6)
    jchgen_command("predict", "pretrained", "--history", "history.npz", "--out", "out.npz")
    assert nmse_db(np.load("out.npz")["csi"], draws) < -55
    assert np.load("out.npz")["frame_period_s"] == 33.3e-6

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
        (lambda x: with_value(x, 0), "", "frame 7 of sequence 1 is all zeros"),
        (lambda x: with_value(x, np.nan), "", "NaN or infinite value in row 1"),
        (lambda x: x[:, :12], "", "forecast_fast --history 12"),
        (lambda x: x[:, :, :8], "", "--init pretrained --synthetic.antennas 8"),
        (lambda x: x[0, 0], "", "expected the axes [user frame bs subcarrier]"),
        (lambda x: x.real, "", "must be complex"),
        (lambda x: x * 1j ** np.arange(30)[:, None, None], "", "--network.max-doppler"),
        (lambda x: x, "--horizon 11", "forecast_fast --horizon 11"),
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
