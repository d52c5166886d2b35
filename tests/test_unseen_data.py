"""What a run has seen is never scored, and data of another site or scale is refused."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.data.built_in import BUILT_IN_SITE
from jchgen.data.dataset import Dataset, Timing, concatenate, gain_db, take
from jchgen.data.npz import write_npz
from jchgen.downstream.real_data import gather
from jchgen.forecast.evaluation.sequences import unseen_sequences
from jchgen.importers.opening import open_dataset
from jchgen.site.evaluation.same_site import require_like_channels, require_same_settings
from jchgen.site.runs import checked_index, load_runs, unseen_rows
from jchgen.tasks import train

RELEASED = Path(__file__).parent / "released"


def to_1_cm(samples):
    return samples | {"positions": samples["positions"].round(2)}


def test_evaluate_leaves_out_training_rows_at_rounded_positions(
    jchgen_command, refusal, site, site_run, make_samples
):
    samples, split = to_1_cm(make_samples(400)), np.load(site_run / "split.npz")
    write_npz(Path("some.npz"), site, 300, [take(samples, np.s_[:300])])
    jchgen_command("evaluate", site_run, "--data", "some.npz", "--draws", 1, "--out", "report")
    report, seen = json.loads(Path("report/metrics.json").read_text()), (split["train"] < 300).sum()
    assert (report["test_samples"], report["left_out_as_seen"]) == (300 - seen, seen)

    write_npz(Path("train.npz"), site, 360, [take(samples, split["train"])])
    command = "evaluate", site_run, "--out", "other", "--data"
    assert "content of a training sample" in refusal(*command, "train.npz")
    np.savez("loud.npz", **{**np.load("some.npz"), "channels": 1e4 * samples["channels"][:300]})
    assert "80 dB stronger" in refusal(*command, "loud.npz")
    assert "80 dB stronger" in refusal("downstream", "compression", *command[1:], "loud.npz")


@pytest.mark.parametrize("copied", [None, 3])
@pytest.mark.parametrize(
    ("name", "data"), [("format1/site_run", "format1/dataset"), ("format2/cfmm", "format2/site")]
)
def test_a_released_site_run_knows_its_rows(tmp_path, name, data, copied):
    run, dataset = shutil.copytree(RELEASED / name, tmp_path / "run"), jchgen.read(RELEASED / data)
    if copied:  # as with more training data than a run keeps
        some = take(concatenate(open_dataset(run / "train.npz").blocks), np.s_[:copied])
        write_npz(run / "train.npz", dataset.info, copied, [some])
    samples, runs = to_1_cm(concatenate(dataset.blocks)), load_runs([run])
    index = checked_index(Dataset.in_memory("rounded", dataset.info, samples), runs)
    unseen = np.setdiff1d(np.flatnonzero(index.usable), np.load(run / "split.npz")["train"])
    np.testing.assert_array_equal(unseen_rows(index, runs, ["train"]), unseen)


def test_downstream_keeps_test_and_training_rows_apart(site, site_run, make_samples):
    def rows(samples):
        return {channel.tobytes() for channel in samples["channels"]}

    samples, split = to_1_cm(make_samples(400)), np.load(site_run / "split.npz")
    rounded = Dataset.in_memory("rounded", site, samples)
    for data, test in ((rounded, None), (None, rounded)):
        real = gather([site_run], data, test, None, total=400)
        assert rows(real.test) == rows(take(samples, split["test"]))
        if data:
            assert len(real.all_real["channels"]) == len(rows(real.all_real)) == 380
            assert not rows(real.all_real) & rows(real.test)


@pytest.fixture(scope="module")
def traced():
    dataset = open_dataset(BUILT_IN_SITE)
    samples = concatenate(dataset.blocks)
    return dataset.info, take(samples, np.s_[:2000]), take(samples, np.s_[2000:])


@pytest.mark.parametrize("size", [12, 200, 2000])
def test_no_part_of_the_same_site_is_refused(traced, size):
    site, known, test = traced
    known, by_gain = take(known, np.s_[:size]), np.argsort(gain_db(test["channels"]))
    west, east = known["positions"][:, 0] < -60, test["positions"][:, 0] > -50
    parts = [(np.s_[:], rows) for rows in (np.s_[:], np.s_[:1], by_gain[:100], by_gain[-20:])]
    parts += [(west, east), (known["los"], ~test["los"]), (~known["los"], test["los"])]
    for trained, tested in parts:
        require_like_channels("test", take(test, tested), "run", site, take(known, trained))


@pytest.mark.parametrize(
    ("offset_db", "rows", "said"),
    [(80, 1, "stronger"), (-80, 5, "weaker"), (-80, 500, "80 dB weaker"), (47, 500, "47 dB")],
)
def test_another_scale_is_refused(traced, offset_db, rows, said):
    site, known, test = traced
    scaled = take(test | {"channels": test["channels"] * 10 ** (offset_db / 20)}, np.s_[:rows])
    with pytest.raises(UserError, match=said):
        require_like_channels("test", scaled, "run", site, take(known, np.s_[:200]))


@pytest.mark.parametrize("rows", [1, 3, 10])
def test_a_few_users_with_other_beams_may_be_in_shadow_but_not_80_db_weaker(traced, rows):
    site, known, _ = traced
    test = take(known, np.s_[:rows])
    channels = test["channels"][..., ::-1]
    require_like_channels("test", test | {"channels": channels * 10**-2.9}, "run", site, known)
    for factor in (10**-3.1, 1e-4):
        with pytest.raises(UserError, match=r"dB weaker.*give them among others"):
            require_like_channels(
                "test", test | {"channels": channels * factor}, "run", site, known
            )


def test_a_smaller_offset_is_named(traced, capsys):
    site, known, test = traced
    for factor, said in ((10**1.5, "30 dB stronger"), (1, "")):
        require_like_channels("x", test | {"channels": test["channels"] * factor}, "y", site, known)
        assert said in (text := capsys.readouterr().err)
        assert bool(text) == bool(said)


@pytest.mark.parametrize(
    ("move", "labelled", "cause"),
    [
        (lambda xyz: np.add(xyz, (5000, 0, 0)), False, "m or more from all training users"),
        (lambda xyz: np.add(xyz, (0, 400, 0)), True, "do not point from the BS"),
        (lambda xyz: xyz[::-1], False, "unlike those of the training users"),
    ],
)
def test_another_site_is_refused_by_its_channels(traced, move, labelled, cause):
    site, known, test = traced
    other = test | {"positions": move(test["positions"]), "los": test["los"] & labelled}
    with pytest.raises(UserError, match=f"another site than run: .*{cause}"):
        require_like_channels("test", other, "run", site, take(known, np.s_[:200]))


def test_a_bs_that_faces_another_way_is_another_site(site):
    turned = replace(site, bs_orientation_deg=(90.0, 8.0, 0.0))
    for same in (site, replace(site, bs_orientation_deg=(-270.0, 8.0, 0.0), bs_position=None)):
        require_same_settings("test", same, "run", turned)
    with pytest.raises(UserError, match="bs_orientation_deg"):
        require_same_settings(
            "test", replace(site, bs_orientation_deg=(70.0, 8.0, 0.0)), "run", turned
        )


def scored(run, csi):
    """The windows that `evaluate` would score."""
    data, model = Dataset.in_memory("data", Timing(), {"csi": csi}), jchgen.load(run)
    return unseen_sequences({run: model}, data).csi


def frames(csi):
    return {frame.tobytes() for frame in csi.reshape(-1, *csi.shape[2:])}


def test_a_predictor_is_not_scored_on_some_of_its_own_sequences(tmp_path, capsys):
    run = shutil.copytree(RELEASED / "format2/forecast_fast", tmp_path / "run")
    dataset = jchgen.read(RELEASED / "format2/sequences")
    csi, split = dataset.arrays()["csi"], np.load(run / "split.npz")
    held_out, trained = frames(np.load(run / "test.npz")["csi"]), csi[split["train"][:3]]
    new = np.conj(csi[:4])

    assert frames(scored(run, np.delete(csi, split["train"][0], axis=0))) == held_out
    assert len(scored(run, new)) == 4
    assert "cannot tell whether it trained on these" in capsys.readouterr().err

    train(jchgen.load(run).config, dataset, run)
    assert frames(scored(run, np.delete(csi, split["train"][0], axis=0))) == held_out
    np.testing.assert_array_equal(scored(run, np.concatenate([3 * trained, new])), new)
    assert "Left out 3 windows" in capsys.readouterr().err
    with pytest.raises(UserError, match="Every window of data has frames that"):
        scored(run, trained)


@pytest.mark.slow
def test_a_fine_tuned_predictor_has_seen_what_its_start_has(tmp_path):
    run = shutil.copytree(RELEASED / "format2/forecast_fast", tmp_path / "run")
    dataset, config = jchgen.read(RELEASED / "format2/sequences"), jchgen.load(run).config
    train(config, dataset, run)
    csi, trained = dataset.arrays()["csi"], np.load(run / "split.npz")["train"]
    config = replace(config, init=str(run), steps=1, validations=0, holdout=0.0)
    train(config, Dataset.in_memory("new", Timing(), {"csi": csi.conj()}), tmp_path / "tuned")
    with pytest.raises(UserError, match="Every window"):
        scored(tmp_path / "tuned", np.concatenate([csi[trained], csi[:1].conj()]))
