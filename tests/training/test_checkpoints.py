import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen import UserError
from jchgen.base.processes import ALONE
from jchgen.tasks import train
from jchgen.training.checkpoints import Checkpoints
from jchgen.training.run_folder import unrecorded_length

RELEASED = Path(__file__).parents[1] / "released"
RUNS = sorted(str(path.parent.relative_to(RELEASED)) for path in RELEASED.glob("*/*/config.json"))


def parts(step):
    return {"weights": {"w": np.full(1000, step + 0.5)}, "training": {"step": np.array(step)}}


def saved(run, *steps, total=2000):
    for step in steps:
        Checkpoints(run).save(step, total, parts(step), ALONE)
    return Checkpoints(run)


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_the_last_two_are_kept_and_what_a_kill_left_is_cleared(tmp_path):
    saved(tmp_path, 9, 10)
    shutil.copytree(tmp_path / "checkpoints/10", tmp_path / "checkpoints/11.orbax-checkpoint-tmp")
    assert Checkpoints(tmp_path).steps() == [10, 9]
    assert saved(tmp_path, 100).load_weights(parts(0)["weights"])["w"][0] == 100.5
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"10", "100"}


@pytest.mark.parametrize("part", ["_CHECKPOINT_METADATA", "weights/manifest.ocdbt"])
def test_damage_to_the_newest_falls_back_and_to_an_older_one_stops_nothing(tmp_path, part):
    saved(tmp_path, 1, 2)
    (tmp_path / "checkpoints/2" / part).write_text("{")
    with pytest.raises(UserError, match="2 is damaged"):
        Checkpoints(tmp_path).load_weights(parts(0)["weights"])
    step, restored = Checkpoints(tmp_path).load_newest_sound(lambda: parts(0))
    assert (step, restored["weights"]["w"][0]) == (1, 1.5)
    assert saved(tmp_path, 3).steps() == [3, 2]
    assert saved(tmp_path, 4).steps() == [4, 3]


def test_sound_files_with_other_values_fail_their_hash(tmp_path):
    saved(tmp_path, 1, 2)
    shutil.rmtree(tmp_path / "checkpoints/2/weights")
    shutil.copytree(tmp_path / "checkpoints/1/weights", tmp_path / "checkpoints/2/weights")
    with pytest.raises(UserError, match="weights are not what was saved"):
        Checkpoints(tmp_path).load_weights(parts(0)["weights"])


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    before = contents(saved(tmp_path, 1, 2)._folder)
    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(OSError, match=r"No space left.*Earlier ones are kept"):
        saved(tmp_path, 3)
    assert contents(tmp_path / "checkpoints") == before


def test_opening_a_run_writes_nothing(tmp_path):
    run = shutil.copytree(RELEASED / "format1/site_run", tmp_path / "run")
    (run / "checkpoints/200.orbax-checkpoint-tmp").mkdir()
    before = contents(run)
    jchgen.load(run)
    assert contents(run) == before
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="no checkpoint yet"):
        jchgen.load(run)
    assert not (run / "checkpoints").exists()


@pytest.mark.parametrize(("step", "stopped"), [(137, True), (1999, True), (2000, False)])
def test_loading_says_that_a_run_is_unfinished(tmp_path, capsys, step, stopped):
    saved(tmp_path, step).load_weights(parts(0)["weights"])
    said = capsys.readouterr().err
    assert (f"step {step:,} of 2,000. To finish it, run" in said) if stopped else not said


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_is_known_to_be_finished_or_not(name):
    checkpoints = Checkpoints(RELEASED / name)
    if "cddim" in name or name.startswith("format3"):
        assert ("step 150 of 200" if "cddim" in name else "step 12 of") in checkpoints.unfinished()
    else:
        assert checkpoints.unfinished() is None
        if not name.startswith("format4"):  # whose checkpoints record their length
            assert unrecorded_length(RELEASED / name) == checkpoints.steps()[0]


@pytest.mark.slow
def test_every_command_and_the_report_name_an_unfinished_run(jchgen_command, capsys):
    run = RELEASED / "format3/site_fast"
    jchgen_command("sample", run, "--count", 1, "--out", "out.npz")
    assert "is unfinished" in capsys.readouterr().err
    jchgen_command("evaluate", run, "--draws", 1, "--out", "report")
    metrics = json.loads(Path("report/metrics.json").read_text())
    assert metrics["unfinished"] == [str(run)]
    assert "stopped at step 12 of" in metrics["verdict"][0]
    assert "stopped at step 12 of" in Path("report/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("format1/site_run", "format1/dataset"),
        pytest.param("format2/forecast_fast", "format2/sequences", marks=pytest.mark.slow),
        pytest.param("format2/site_fast", "format2/site", marks=pytest.mark.slow),
        pytest.param("format2/cfmm", "format2/site", marks=pytest.mark.slow),
    ],
)
def test_a_restored_run_takes_a_step(tmp_path, capsys, name, data):
    """Each fixture that kept its training state is made to look as if it had stopped short."""
    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    (made,), header = Checkpoints(run).steps(), json.loads((run / "config.json").read_text())
    header["config"]["steps"] = made + 2
    (run / "config.json").write_text(json.dumps(header))
    stopped = jchgen.load(run)
    assert f"step {made} of {made + 2}" in capsys.readouterr().err

    train(stopped.config, jchgen.read(RELEASED / data), run)
    finished, said = jchgen.load(run), capsys.readouterr().err
    assert f"Resuming at step {made} of" in said
    assert "unfinished" not in said
    assert Checkpoints(run).steps() == [made + 2, made]
    log = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert [x["gradient_norm"] > 0 for x in log if x["step"] > made and "loss" in x] == [True]
    # A run of the kind `paths` ships its first weights if its training did not help.
    assert (finished.fingerprint() == stopped.fingerprint()) == ("gained nothing" in said)
