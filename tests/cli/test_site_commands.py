import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

import jchgen
from jchgen.data.dataset import concatenate
from jchgen.data.npz import write_npz
from jchgen.importers.opening import open_dataset
from jchgen.site.evaluation import metrics

ROOT = Path(__file__).parents[2]


def test_the_module_form_takes_the_flags_of_a_config_file(tmp_path):
    flags = "--config", ROOT / "configs/cfmm.py", "--method.steps", "0"
    command = [sys.executable, "-m", "jchgen.train", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "--method.steps 0" in result.stderr


@pytest.mark.slow
def test_the_module_form_trains_a_config_file_on_the_built_in_site(tmp_path):
    flags = ["--epochs", "1", "--train-size", "200", "--network.width", "8", "--validations", "0"]
    command = [sys.executable, "-m", "jchgen.train", "--config", ROOT / "configs/cfmm.py", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Training for 2 steps" in result.stderr
    assert "--config site_fast" in result.stderr
    assert jchgen.load(tmp_path / "runs/cfmm").config.network.width == 8


def test_every_output_format_holds_what_python_gives(
    jchgen_command, site_run, site_file, monkeypatch
):
    monkeypatch.setattr("jchgen.data.outputs.SHARD_BYTES", 40_000)
    positions = np.load(site_file)["positions"]
    expected = jchgen.load(site_run).sample(positions, draws=3, seed=7)
    for out in ("out.npz", "out.mat", "out"):
        flags = ["--positions", site_file, "--draws", 3, "--seed", 7, "--out", out]
        jchgen_command("sample", site_run, *flags)
    for arrays in (np.load("out.npz"), loadmat("out.mat")):
        np.testing.assert_allclose(arrays["channels"], expected, atol=1e-8)
        np.testing.assert_array_equal(arrays["positions"], positions)
        assert arrays["bs_panel"].ravel().tolist() == [2, 4]
    from_folder, from_file = (concatenate(open_dataset(Path(x)).blocks) for x in ("out", "out.npz"))
    np.testing.assert_equal(from_folder, from_file)
    np.testing.assert_array_equal(from_folder["positions"], positions.repeat(3, axis=0))


def test_an_existing_output_is_replaced_only_on_request(jchgen_command, refusal, site_run):
    command = ["sample", site_run, "--out", "out.npz", "--count"]
    jchgen_command(*command, 5)
    assert "--overwrite" in refusal(*command, 6)
    jchgen_command(*command, 6, "--overwrite")
    assert np.load("out.npz")["channels"].shape == (6, 2, 8)


def test_positions_off_the_site_are_counted(jchgen_command, site_run, capsys):
    Path("users.csv").write_text("x,y\n30,20\n3000,2000\n")
    jchgen_command("sample", site_run, "--positions", "users.csv", "--out", "out.npz")
    assert "1 of 2 positions are far" in capsys.readouterr().err
    assert np.load("out.npz")["far"].tolist() == [False, True]


@pytest.mark.slow
def test_evaluate_scores_the_channels_that_sample_gives(
    jchgen_command, site, site_run, make_samples
):
    test = make_samples(100, seed=1)
    write_npz(Path("test.npz"), site, 100, [test])
    jchgen_command("evaluate", site_run, "--data", "test.npz", "--draws", 4, "--out", "report")
    generated = jchgen.load(site_run).sample(test["positions"], draws=4)
    report = json.loads(Path("report/metrics.json").read_text())
    for group, rows in (("all", np.s_[:]), ("los", test["los"]), ("nlos", ~test["los"])):
        scores = metrics.per_channel(site, test["channels"][rows], generated[rows])
        expected = metrics.summarise(scores) | {"positions": len(generated[rows])}
        reported = report["runs"][str(site_run)][group]
        assert {key: reported[key] for key in expected} == pytest.approx(expected)
    assert list(report["baselines"]) == ["nearest", "nearest, re-steered", "random neighbour"]
    assert Path("report/beams.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_leaves_out_training_positions_and_keeps_names_as_text(
    jchgen_command, site_run, site_file
):
    name = "<b>[red]$^^$"
    shutil.copytree(site_run, name)
    jchgen_command("evaluate", site_run, name, "--data", site_file, "--out", "report")
    report = json.loads(Path("report/metrics.json").read_text())
    assert (report["test_samples"], report["left_out_as_seen"]) == (40, 360)
    assert "&lt;b&gt;[red]" in Path("report/report.html").read_text()


def test_evaluate_defaults_to_the_runs_test_split(jchgen_command, refusal, site_run):
    jchgen_command("evaluate", site_run, "--out", "report")
    assert json.loads(Path("report/metrics.json").read_text())["test_samples"] == 20
    assert "--overwrite" in refusal("evaluate", site_run, "--out", "report")
    assert "another site" in refusal(
        "evaluate", site_run, "--data", ROOT / "jchgen/data/built_in_site", "--out", "other"
    )


def with_nan(channels):
    channels[17, 1, 3] = np.nan
    return channels


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("channels", with_nan, "channels has a NaN or infinite value in row 17"),
        ("channels", lambda x: x.swapaxes(1, 2), "shape (400, 8, 2)"),
        ("channels", abs, "must be complex"),
        ("channels", lambda x: x.astype(object), "bad.npz: channels is pickled"),
        ("channels", np.zeros_like, "non-zero channels"),
        ("positions", lambda x: x[1:], "positions has 399"),
        ("positions", lambda x: x[:, :1], "positions has shape (400, 1)"),
        ("bs_panel", lambda x: x / 4, "bs_panel must be (rows, columns)"),
        ("bs_position", lambda x: x[:2], "bs_position must be 3"),
        ("los", lambda x: x - 2.0, "los must be"),
        ("ue_panel", None, "--ue-panel 1 2"),
    ],
)
def test_bad_data_is_named(refusal, site_file, key, change, message):
    arrays = dict(np.load(site_file))
    value = arrays.pop(key)
    np.savez("bad.npz", **arrays, **({key: change(value)} if change else {}))
    assert message in refusal("train", "--data", "bad.npz")


@pytest.mark.parametrize("kept_bytes", [0, 30_000])
def test_a_truncated_file_is_named(refusal, site_file, kept_bytes):
    Path("cut.npz").write_bytes(site_file.read_bytes()[:kept_bytes])
    assert "cut.npz: cannot be read" in refusal("train", "--data", "cut.npz")


@pytest.mark.parametrize("part", ["config.json", "site_map.npz", "checkpoints/1000/weights"])
def test_a_damaged_run_is_named(refusal, site_run, part):
    path = shutil.copytree(site_run, Path("run")) / part
    for file in [path, *path.rglob("*")]:
        if file.is_file():
            file.write_bytes(file.read_bytes()[:50])
    assert part.split("/")[0] in refusal("sample", "run", "--count", 1, "--out", "out.npz")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "name a command"),
        ("trian", "no command 'trian'"),
        ("train --stpes 5", "--stpes"),
        ("train --steps 0", "--steps 0"),
        ("train --holdout 1", "--holdout 1"),
        ("train --config cfmm --network.width 12", "--network.width 12"),
        ("train --optimizer.learning-rate nan", "--optimizer.learning-rate nan"),
        ("train --config cfm", "cddim, cfmm"),
        ("train --config", "--config"),
        ("train --data missing.npz", "missing.npz: no such file"),
        ("train --data .", "no manifest.json"),
        ("train --train-size 99999", "--train-size 99999"),
        ("train --workdir a\\b", "backslash"),
        ("sample missing --count 1 --out out.npz", "missing: no such file"),
        ("sample . --count 1 --out out.npz", "not a run folder"),
        ("sample RUN --out out.npz", "--positions FILE or --count N"),
        ("sample RUN --positions missing.csv --out out.npz", "missing.csv"),
        ("sample RUN --count 1 --out out.csv", "an .npz file, a .mat file or a folder"),
        ("sample RUN --count 100000000 --out out.mat", "2 GiB"),
        ("sample RUN --count 2000000000 --draws 100000 --out out", "GB free"),
        ("evaluate --out report", "run folder"),
    ],
)
def test_a_mistake_gets_a_short_message(refusal, site_run, command, message):
    text = refusal(*(site_run if word == "RUN" else word for word in command.split()))
    assert message in text
    assert len(text.splitlines()) <= 12


def test_an_input_is_never_replaced(refusal, site_run, site_file):
    shutil.copy(site_file, "mine.npz")
    flags = "mine.npz", "--out", "mine.npz", "--overwrite"
    assert "an input as well" in refusal("sample", site_run, "--positions", *flags)
    assert "an input as well" in refusal("predict", "pretrained", "--history", *flags)


def test_weights_that_do_not_fit_the_config_are_named(refusal, site_run):
    config = shutil.copytree(site_run, Path("run")) / "config.json"
    config.write_text(config.read_text().replace('"width": 64', '"width": 48'))
    assert "shapes are not those" in refusal("sample", "run", "--count", 1, "--out", "out.npz")
