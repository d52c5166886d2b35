"""Commands that are killed at random moments, 20 times in all, end with the unbroken result."""

import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen.data.npz import write_npz

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT)
# Small shards and a slow machine make a short job last, and most kills fall within a write.
SLOWED = """
import os, time, signal, jchgen.data.outputs as o, jchgen.data.conversion as c
import jchgen.data.records as r, jchgen.base.console as bars
import jchgen.importers.named_array as a, jchgen.simulate.sequence_export as s
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
o.SHARD_BYTES = c.SHARD_BYTES = 2**16
s.SHARD_VALUES, r.WRITERS = 2**7, 2
sync = os.fsync
os.fsync = lambda file: (time.sleep({pause}), sync(file))
bars.Progress.reach = lambda *_: time.sleep({pause} / 50)
"""


def finished_parts(folder):
    paths = [*Path(folder).glob("shard-*"), *Path(folder).glob("checkpoints/*")]
    return {path.name for path in paths if "tmp" not in path.name}


@pytest.fixture
def ordeal(command):
    """Kills a job that writes the folder `broken`, at random times after it has done some work."""

    def run(job, kills, pause=0.1, setup=""):
        rng, whole = random.Random(str(job)), SLOWED.format(pause=0) + setup
        unbroken = command.start(*job, "unbroken", before=whole)
        for number in range(kills):
            earlier = finished_parts("broken")
            process = command.start(*job, "broken", before=SLOWED.format(pause=pause) + setup)
            command.wait_until(lambda earlier=earlier: finished_parts("broken") - earlier, process)
            time.sleep(rng.uniform(0, 0.3))
            process.send_signal(sent := SIGNALS[number % len(SIGNALS)])
            command.finish(process, -sent if sent == signal.SIGKILL else 130)
            if job[0] != "train":
                assert earlier < finished_parts("broken")
                with pytest.raises(jchgen.UserError, match="unfinished"):
                    jchgen.read("broken")
        kept = {path: path.stat().st_ino for path in Path("broken").glob("shard-*")}
        said = command(*job, "broken", before=whole)
        command.finish(unbroken)
        assert kept == {path: path.stat().st_ino for path in kept}
        assert "damaged" not in said
        assert not list(Path("broken").glob(".*partial"))
        return said

    return run


@pytest.mark.slow
def test_training(command, ordeal, site_file):
    train = "train", *command.SMALL_MODEL, "--data", site_file, "--steps", 3000
    assert "Resuming" in ordeal((*train, "--checkpoint-seconds", 0.2, "--workdir"), 5)
    assert jchgen.load("broken").fingerprint() == jchgen.load("unbroken").fingerprint()
    assert len(Path("broken/metrics.jsonl").read_text().splitlines()) == 30


@pytest.mark.slow
def test_synthesis(command, ordeal, site_run):
    ordeal(("sample", site_run, "--count", 80_000, "--out"), 5)
    command.assert_same_data("broken", "unbroken")


@pytest.mark.slow
def test_conversion(command, ordeal, site, make_samples):
    write_npz(Path("site.npz"), site, 80_000, [make_samples(80_000)])
    ordeal(("convert", "site.npz", "--out"), 7, setup="a.SLAB_BYTES = 2**16")
    command.assert_same_data("broken", "unbroken")


@pytest.mark.slow
def test_sequence_export(command, ordeal, require):
    require("sionna.phy")
    link = "--antennas", 4, "--subcarriers", 4, "--frames", 8
    ordeal(("export", "cdl", "--models", "A", *link, "--count", 16, "--out"), 2, pause=0.2)
    command.assert_same_data("broken", "unbroken")


@pytest.mark.slow
def test_site_export(command, ordeal, require):
    require("sionna.rt")
    scene = "--scene", "simple_street_canyon", "--bs-position", -30, 0, 12, "--radius", 30
    setup = "import jchgen.simulate.site_export as e; e.USERS_PER_GROUP = 4"
    ordeal(("export", "site", *scene, "--rays", 2000, "--count", 48, "--out"), 1, 0.2, setup)
    command.assert_same_data("broken", "unbroken")


def test_a_file_is_whole_or_absent(command, jchgen_command, site_run):
    sample = "sample", site_run, "--out", "out.npz", "--overwrite", "--count"
    jchgen_command(*sample, 10)
    for sent, status in ((signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)):
        process = command.start(*sample, 10_000_000)
        command.wait_until(lambda: list(Path().glob(".out.npz.*.partial")), process)
        process.send_signal(sent)
        command.finish(process, status)
        assert len(np.load("out.npz")["channels"]) == 10
    jchgen_command(*sample, 20)
    assert [path.name for path in Path().iterdir()] == ["out.npz"]
