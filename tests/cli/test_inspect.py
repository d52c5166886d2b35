from pathlib import Path

import numpy as np

from jchgen.data.dataset import Dataset
from jchgen.data.summary import summarise


def test_a_site_file(jchgen_command, refusal, site_file, capsys):
    arrays = dict(np.load(site_file))
    arrays["channels"][:3] = 0
    np.savez("site.npz", **arrays)
    jchgen_command("inspect", "site.npz")
    facts = dict(line.split("  ", 1) for line in capsys.readouterr().out.splitlines())
    assert facts["Without a path"].strip() == "3 users"
    assert facts["Line of sight"].strip().startswith(f"{arrays['los'][3:].sum()} users")
    assert facts["Effective rank"].strip().startswith("1.00")
    assert Path("site.npz.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in refusal("inspect", "site.npz", "--out", "site.npz.png")


def test_sequences_show_their_doppler_shift(jchgen_command, capsys):
    tone = np.exp(2j * np.pi * 0.2 * np.arange(200))[None, :, None, None] * np.ones((3, 1, 2, 4))
    np.savez("tone.npz", csi=tone, frame_period_s=1e-3)
    jchgen_command("inspect", "tone.npz", "--out", "tone.pdf")
    assert "within 0.205 cycles per frame (205 Hz)" in capsys.readouterr().out


def test_a_run_without_data(jchgen_command, capsys):
    jchgen_command("inspect", "pretrained")
    assert "10 frames from 30" in capsys.readouterr().out


def test_the_sample_is_bounded_and_even_over_a_sorted_file(site, make_samples, monkeypatch):
    monkeypatch.setattr("jchgen.data.summary.SAMPLE_ROWS", 800)
    samples = make_samples(20_000)
    samples["positions"][:, 0] = np.arange(20_000)
    kept = summarise(Dataset.in_memory("site", site, samples)).sample["positions"][:, 0]
    assert 400 <= len(kept) <= 800
    assert 0.4 < (kept < 10_000).mean() < 0.6


def test_a_wideband_file_shows_its_subcarriers_and_delays(jchgen_command, site_file, capsys):
    arrays, offsets = dict(np.load(site_file)), np.arange(-16, 16) * 1e6
    echo = (1 + np.exp(-2j * np.pi * 250e-9 * offsets) / 2) * (offsets > -16e6)
    arrays["channels"] = arrays["channels"][..., None] * echo
    np.savez("site.npz", **arrays, subcarriers_hz=offsets)
    jchgen_command("inspect", "site.npz")
    out = capsys.readouterr().out
    assert "32 subcarriers from -16 to +15 MHz" in out
    assert "1000 kHz apart; 1 empty" in out
    assert "102 ns, median" in out  # 100 ns, and the window's 17
