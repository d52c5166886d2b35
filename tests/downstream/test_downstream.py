import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from jchgen.data.dataset import Dataset, concatenate, take
from jchgen.data.npz import write_npz
from jchgen.data.split import is_among
from jchgen.downstream import alignment, compression
from jchgen.downstream.arms import make_arms
from jchgen.downstream.real_data import gather
from jchgen.downstream.settings import Alignment, Comparison
from jchgen.report.verdict import clear_sign
from jchgen.site.training import train
from jchgen.training.ensemble import Member, fit_all


@pytest.fixture(scope="module")
def scarce_run(tmp_path_factory, site, make_samples, small_config):
    run = tmp_path_factory.mktemp("runs") / "<i>$^$"
    config = replace(small_config, train_size=12, holdout=0.2, steps=300)
    train(config, Dataset.in_memory("site", site, make_samples(400)), run)
    return run


def rows(channels):
    return {channel.tobytes() for channel in channels}


def test_arms_share_the_generators_samples_and_no_test_position(scarce_run, site, make_samples):
    everything = make_samples(400)
    twice = Dataset.in_memory("twice", site, concatenate([everything, everything]))
    rival = Dataset.in_memory("3GPP", site, everything | {"channels": 2 * everything["channels"]})
    test = Dataset.in_memory("test", site, take(everything, np.s_[:150]))
    real_data = gather([scarce_run], twice, test, rival, total=300)
    split = np.load(scarce_run / "split.npz")
    known = everything["positions"][np.concatenate([split["train"], split["validation"]])]
    assert not is_among(real_data.test["positions"], [known]).any()

    arms = make_arms(real_data, Comparison(total=300), pretrain=True)
    assert [arm.kind for arm in arms] == [
        "scarce",
        "generator",
        *["free"] * 3,
        *["stochastic"] * 2,
        "all",
    ]
    seen, tested = everything["channels"][split["train"]], real_data.test["channels"]
    for arm in arms:
        assert rows(arm.channels[:12]) == rows(seen)
        pool = rows(arm.channels) | rows(() if arm.pretraining is None else arm.pretraining)
        assert not pool & (rows(tested) | rows(2 * tested))
        if arm.kind in ("generator", "free"):
            assert len(arm.channels) == 300
            assert pool & rows(everything["channels"]) == rows(seen)


@pytest.mark.parametrize(
    "together", [pytest.param(False, marks=pytest.mark.slow), True], ids=["cores", "vmap"]
)
def test_members_differ_by_their_data_and_seed_alone(site, make_samples, monkeypatch, together):
    monkeypatch.setattr("jchgen.training.ensemble.on_cpu", lambda: not together)
    settings = Alignment(noise_dbm=-40)
    contest = alignment.aligner(site, settings, 2, make_samples(5)["channels"])

    def member(seed, data):
        batch = contest.prepare(make_samples(8, data))
        return Member(seed, lambda: iter([jax.tree.map(lambda x: np.stack([x] * 5), batch)] * 9))

    members, steps = [member(0, 0), member(0, 1), member(1, 0), member(0, 0)], []
    trained = dict(fit_all(contest.objective, contest.optimizer(10), 10, members, steps.append))
    probes = [trained[number]["params"]["precoders"] for number in range(4)]
    assert sum(steps) == 40
    np.testing.assert_allclose(probes[0], probes[3], atol=1e-6)
    assert 0 < abs(probes[0] - probes[1]).max() < 0.03 < abs(probes[0] - probes[2]).max()


def test_references_have_their_closed_forms(site):
    beam = np.outer([1, -1], np.kron([1, 1j, -1, -1j], [1, 1]))
    other = np.outer([1, 1], np.ones(8))
    scores = alignment.references(site, Alignment(), 1e-5 * (beam + 0.5 * other)[None])
    for name in ("MRT+MRC", "genie Fourier"):  # the Frobenius norm would give 0.97 dB more
        assert scores[name]["snr_db"] == pytest.approx(101 - 100 + 10 * np.log10(16))

    entries = np.eye(16, dtype=complex).reshape(16, 2, 8)
    test = (entries[0] + 2j * entries[3] + entries[9])[None]
    assert compression.pca_nmse_db(entries[:4], test) == pytest.approx(10 * np.log10(1 / 6))


def test_a_difference_must_be_large_and_steady():
    assert clear_sign([1.0, 1.1, 0.9], 0.1) == -clear_sign([-1.0, -1.1, -0.9], 0.1) == 1
    assert clear_sign([3.0, -1.0, 1.0], 0.1) == clear_sign([0.05, 0.05, 0.05], 0.1) == 0


def means(contest, key):
    metrics = json.loads(Path("out/metrics.json").read_text())
    return metrics, {arm["name"]: arm["scores"][contest][key]["mean"] for arm in metrics["arms"]}


@pytest.mark.slow
def test_alignment_learns_stays_below_its_bound_and_resumes(
    jchgen_command, scarce_run, monkeypatch
):
    command = ["downstream", "alignment", scarce_run, "--out", "out", "--total", 300, "--seeds", 2]
    command += ["--probes", 6, "--steps", 600, "--batch-size", 32]

    def interrupted(*arguments):
        yield next(fit_all(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr("jchgen.downstream.trial.fit_all", interrupted)
    with pytest.raises(SystemExit):
        jchgen_command(*command)
    assert not Path("out/metrics.json").exists()
    counts = []
    monkeypatch.setattr(
        "jchgen.downstream.trial.fit_all", lambda *x: counts.append(len(x[3])) or fit_all(*x)
    )
    jchgen_command(*command)
    assert counts == [11]
    metrics, snr = means("6", "snr_db")
    bound = metrics["references"]["MRT+MRC"]["snr_db"]
    assert bound > snr["all real"] > max(bound - 1.5, snr["scarce real"])
    assert max(snr.values()) < bound
    page = Path("out/report.html").read_text()
    assert "<i>" not in page
    assert page.index("simple baseline") < page.index("<table>")
    assert Path("out/alignment.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_compression_gains_from_more_data(jchgen_command, refusal, scarce_run):
    command = ["downstream", "compression", scarce_run, "--out", "out", "--total", 300]
    jchgen_command(*command, "--seeds", 2, "--steps", 500, "--batch-size", 16)
    metrics, nmse = means("CRNet", "nmse_db")
    assert nmse["all real"] < min(nmse["scarce real"] - 1, -2)
    assert "PCA" in metrics["verdict"][-1]
    assert "--overwrite" in refusal(*command)


@pytest.mark.slow
def test_compression_scores_the_runs_own_split(jchgen_command, scarce_run):
    flags = "--total", 12, "--seeds", 2, "--steps", 1, "--batch-size", 2
    jchgen_command("downstream", "compression", scarce_run, "--out", "out", *flags)
    trained, test = (np.load(scarce_run / f"{name}.npz")["channels"] for name in ("train", "test"))
    metrics, pca = means("PCA", "nmse_db")
    assert pca == {"scarce real": pytest.approx(compression.pca_nmse_db(trained, test))}
    assert means("CRNet", "nmse_db")[1]["scarce real"] > pca["scarce real"]
    assert "nothing was generated" in metrics["verdict"][0]


def test_unfit_material_is_refused_before_training(refusal, scarce_run, site, make_samples):
    command = ["downstream", "compression", "--out", "out", scarce_run]
    write_npz(Path("few.npz"), site, 5, [make_samples(5, seed=9)])
    assert "leaves 5 test samples" in refusal(*command, "--test", "few.npz")
    config = shutil.copytree(scarce_run, Path("other")) / "config.json"
    config.write_text(config.read_text().replace("3500000000.0", "28e9"))
    assert "another site" in refusal(*command, "other")
    assert "forecast run" in refusal(*command, "pretrained")
    assert "--seeds 1" in refusal(*command, "--seeds", 1)
