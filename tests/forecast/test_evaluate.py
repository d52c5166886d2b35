"""Which frames `evaluate` scores, and how it scores a receiver's raw CSI."""

import json
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data.dataset import Dataset, Timing
from jchgen.forecast.evaluation.alignment import turns_steadily
from jchgen.forecast.evaluation.scoring import evaluate
from jchgen.forecast.evaluation.sequences import unseen_sequences
from jchgen.training.run_files import PRETRAINED

NUMBERED = np.arange(1, 51, dtype=np.complex64).reshape(1, 50, 1, 1)


def chosen(past, **sizes):
    data = Dataset.in_memory("data", Timing(past=past), {"csi": NUMBERED})
    test = unseen_sequences({PRETRAINED: jchgen.load("pretrained")}, data, **sizes)
    return test.csi.real[:, [0, test.history - 1, -1], 0, 0].tolist()


def test_the_flags_and_the_key_past_choose_the_frames():
    assert chosen(None) == [[1, 30, 40], [11, 40, 50]]
    assert chosen(None, history=36, horizon=2) == [[1, 36, 38], [11, 46, 48]]
    assert chosen(42) == [[1, 42, 50]]
    assert chosen(42, history=10, horizon=3) == [[33, 42, 45]]
    for past, sizes in ((42, {"history": 43}), (42, {"horizon": 9}), (50, {})):
        with pytest.raises(UserError, match=f"50 frames, of which its key `past` makes {past}"):
            chosen(past, **sizes)


@pytest.mark.slow
@pytest.mark.parametrize("recorded", [None, True])
def test_a_fast_channel_is_raw_only_if_its_file_says_so(recorded):
    rng = np.random.default_rng(0)
    tones = np.exp(2j * np.pi * np.outer(np.arange(40), [-0.4, -0.15, 0.1, 0.35]))
    gains = np.linalg.qr(rng.normal(size=(2, 256, 4, 2)) @ [1, 1j])[0]
    csi = (tones @ gains.mT).reshape(2, 40, 16, 16).astype(np.complex64)
    csi += 1e-3 * rng.normal(size=csi.shape)
    data = Dataset.in_memory("fast", Timing(recorded=recorded), {"csi": csi})
    result = evaluate([PRETRAINED], data, snrs_db=[20.0], draws=30, steps=(), seed=0)
    assert not turns_steadily(csi)
    assert result.recorded == bool(recorded)


@pytest.mark.slow
def test_a_still_receiver_is_scored_up_to_each_frames_phase_and_timing(jchgen_command):
    rng = np.random.default_rng(0)
    phase, timing = rng.uniform(-0.5, 0.5, (2, 2, 40, 1, 1))
    still = rng.normal(size=(2, 1, 16, 16, 2)) @ [1, 1j]
    csi = still * np.exp(2j * np.pi * (phase + timing * np.arange(16) / 16))
    csi[0, [4, 35]] = csi[1, 29, :8] = 0
    np.savez("raw.npz", csi=csi)
    jchgen_command("evaluate", "pretrained", "--data", "raw.npz", "--snr-db", 20, "--out", "report")
    report = json.loads(Path("report/metrics.json").read_text())
    hold, mean = (report["baselines"][name]["20 dB"] for name in ("hold", "mean"))
    assert report["recorded"]
    assert hold["nmse_db"] == pytest.approx(-20, abs=0.5)
    assert report["test_samples"] == 2
    assert report["runs"]["pretrained"]["20 dB"]["nmse_db"] < -22
    assert mean["frames"] == 30
    grid_error = (2 * np.pi / (12 * 64)) ** 2  # of a timing that is found to 1/64 of a tap
    assert mean["nmse_db"] == pytest.approx(10 * np.log10(0.01 / 30 + grid_error), abs=0.7)
    assert hold["rate"] < mean["rate"] < mean["perfect_rate"]
