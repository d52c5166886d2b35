"""The order, the records and the time limit of scripts/gpu-figures. CI rehearses real items."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks import gpu_figures, items
from benchmarks.items import Item

CHILD = """
import sys, time
from pathlib import Path
from benchmarks import turns
from benchmarks.results import Results
path, name = sys.argv[3:5]
with open("calls", "a") as calls:
    print(name, file=calls)
Results(Path(path), name).add(name, per_second=1.0)
if name == "breaks" and not Path("mended").exists():
    raise RuntimeError("no such kernel")
time.sleep(999 if name == "hangs" else 0)
if name == "ticks":
    while not Path("timed").exists():
        with open("ticks", "a") as ticks:
            ticks.write(".")
        time.sleep(0.005)
if name == "timed":
    while not Path("ticks").exists():
        time.sleep(0.01)
    with turns.alone():
        time.sleep(0.2)
        before = Path("ticks").stat().st_size
        time.sleep(0.2)
        Path("timed").write_text(str(Path("ticks").stat().st_size - before))
"""


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Its items are stand-ins, which a stand-in for Python runs."""
    monkeypatch.chdir(tmp_path)
    python = tmp_path / "python"
    python.write_text(f"#!{items.sys.executable}\n{CHILD}")
    python.chmod(0o700)
    monkeypatch.setattr(items.sys, "executable", str(python))
    monkeypatch.setattr(gpu_figures.signal, "signal", lambda *_: None)

    def run(minutes, device="NVIDIA H100", jobs=1, only=(), **guesses):
        table = {name: Item("site", "", minutes=guess) for name, guess in guesses.items()}
        table["peer"] = Item("site", "", needs="a_module_that_is_absent")
        for name in ("ITEMS", "ALL_ITEMS"):
            monkeypatch.setattr(items, name, table)
        monkeypatch.setattr(gpu_figures, "_device", lambda _: device)
        Path("calls").write_text("")
        with pytest.raises(SystemExit) as exit_:
            gpu_figures.main(Path("out"), minutes, jobs, only)
        return exit_.value.code, Path("calls").read_text().split()

    return run


def records():
    return json.loads(Path("out/figures.json").read_text())["items"]


def test_a_failure_is_recorded_and_the_next_call_goes_on(call):
    guesses = {"first": 1, "breaks": 1, "long": 5, "last": 1}
    assert call(3, **guesses) == (1, ["first", "breaks", "last"])
    assert "no such kernel" in records()["breaks"]["error"]
    assert "| last | jchgen | 1 |" in Path("out/figures.md").read_text()

    kept = Path("out/figures.json").read_text()
    shutil.rmtree("out")
    Path("out").mkdir()
    Path("out/figures.json").write_text(kept)
    Path("mended").touch()
    assert call(9, **guesses) == (0, ["long", "breaks"])
    assert {(x["state"], len(x["rows"])) for x in records().values()} == {("done", 1)}
    assert call(9, **guesses) == (0, [])


def test_an_item_that_hangs_is_stopped_and_the_rest_still_run(call):
    assert call(9, hangs=0.01, after=1)[1][-1] == "after"
    assert [record["state"] for record in records().values()] == ["out of time", "done"]


def test_the_calls_end_stops_its_item(call):
    call(0.08, hangs=5, after=1)
    assert {name: record["state"] for name, record in records().items()} == {"hangs": "out of time"}


def test_items_side_by_side_are_paused_while_one_is_timed(call):
    assert call(9, jobs=2, ticks=1, timed=1)[0] == 0
    assert Path("timed").read_text() == "0"
    assert [(x["state"], len(x["rows"])) for x in records().values()] == [("done", 1)] * 2


def test_named_items_are_taken_again(call):
    call(9, first=1, second=1)
    assert call(9, only=("second",), first=1, second=1) == (0, ["second"])
    assert "No item is named third" in call(9, only=("third",), first=1)[0]


def test_a_rehearsal_is_not_taken_for_a_gpus_figures(call):
    call(9, "cpu", first=1)
    message, calls = call(9, first=1, second=1)
    assert "a rehearsal on a CPU" in message
    assert not calls


def test_the_first_call_has_the_speeds_beside_pytorch():
    names = list(items.ITEMS)
    first = names[: names.index("cfmm trained")]
    assert sum(items.ITEMS[name].minutes for name in first) <= 9.01
    peers = {items.ITEMS[name].suite for name in first if items.ITEMS[name].needs == "torch"}
    assert peers == {"site", "forecast", "training"}
