"""Several devices and several processes give what one device gives."""

import json
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

import jchgen
from jchgen.base.hashing import fingerprint

SMALL_SHARDS = "import jchgen.data.outputs as o; o.SHARD_BYTES = 2**15"
SMALL_UNET = ("--config", "cfmm", "--network.width", 8, "--batch-size", 16, "--validations", 0)
SMALL_PREDICTOR = (
    *("--config", "forecast_fast", "--network.width", 8, "--network.stages", 1, "--grids", 1),
    *("--synthetic.antennas", 4, "--synthetic.subcarriers", 4, "--history", 8, "--horizon", 2),
    *("--validations", 0),
)


def assert_same_training(run, reference):
    """The gradient's norm would differ if a device or a row were left out."""
    ours, theirs = (
        [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        for folder in (run, reference)
    )
    assert ours[0]["step"] == theirs[0]["step"]
    for key in ("loss", "gradient_norm"):
        assert ours[0][key] == pytest.approx(theirs[0][key], 1e-3)
        # Sums in another order round differently, and training magnifies that.
        assert [row[key] for row in ours] == pytest.approx([row[key] for row in theirs], 2e-2)


def assert_same_channels(run, reference):
    ours, theirs = (jchgen.load(folder).sample([[30.0, 20.0]] * 4) for folder in (run, reference))
    np.testing.assert_allclose(ours, theirs, atol=1e-2 * abs(theirs).max())


@pytest.fixture
def pair(command):
    """Starts a command as two processes on loopback, with two devices each."""

    def start(*words, slurm=False, **options):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            address = f"127.0.0.1:{unused.getsockname()[1]}"
        options |= {"JAX_NUM_CPU_DEVICES": 2, "JAX_COORDINATOR_BIND_ADDRESS": address}

        def one(rank):
            if not slurm:
                flags = "--coordinator", address, "--processes", 2, "--process", rank
                return command.start(*words, *flags, **options)
            job = {"SLURM_JOB_ID": 1, "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": 2}
            job |= {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "JAX_COORDINATOR_ADDRESS": address}
            return command.start(*words, "--distributed", **job, **options)

        return [one(0), one(1)]

    return start


@pytest.mark.parametrize("model", [SMALL_UNET, SMALL_PREDICTOR], ids=["batch norm", "simulated"])
@pytest.mark.slow
def test_eight_devices_train_like_one(command, jchgen_command, site_file, model):
    train = "train", *model, "--steps", 6, *(("--data", site_file) if model is SMALL_UNET else ())
    eight = command.start(*train, "--workdir", "eight", JAX_NUM_CPU_DEVICES=8)
    jchgen_command(*train, "--workdir", "one")
    assert "on 8 of 8 devices" in command.finish(eight)
    assert_same_training("eight", "one")
    if model is SMALL_UNET:
        assert_same_channels("eight", "one")


@pytest.mark.slow
def test_eight_devices_sample_like_one(command, jchgen_command, fast_run):
    sample = "sample", fast_run, "--count", 30_001, "--seed", 4, "--out"
    command(*sample, "eight.npz", JAX_NUM_CPU_DEVICES=8)
    jchgen_command(*sample, "one.npz")
    ours, theirs = (np.load(name)["channels"] for name in ("eight.npz", "one.npz"))
    # Rounding may tip a rare draw over to another neighbour.
    assert (abs(ours - theirs).max(axis=(1, 2)) > 1e-4 * abs(theirs).max()).sum() <= 2


@pytest.mark.slow
def test_wideband_rows_do_not_depend_on_hosts_devices_or_a_resumption(
    command, pair, jchgen_command, twin_run
):
    sample = "sample", twin_run, "--count", 40, "--out"
    for process in pair(*sample, "two", before=SMALL_SHARDS):
        command.finish(process)
    lost, *others = sorted(Path("two").glob("shard-*"))
    assert len(others) > 2
    lost.unlink()
    jchgen_command(*sample, "two")
    jchgen_command(*sample, "one")
    command.assert_same_data("two", "one", 1e-3)


@pytest.mark.slow
def test_three_devices_sample_like_one(command, jchgen_command, site_run):
    sample = "sample", site_run, "--count", 100, "--out"
    command(*sample, "three.npz", JAX_NUM_CPU_DEVICES=3)
    jchgen_command(*sample, "one.npz")
    command.assert_same_data("three.npz", "one.npz", 1e-4)


@pytest.mark.slow
def test_two_processes_take_the_steps_of_one(command, pair, jchgen_command, site_file):
    train = "train", *command.SMALL_MODEL, "--data", site_file, "--steps", 3, "--workdir"
    said = [command.finish(process) for process in pair(*train, "two")]
    assert "on 4 of 4 devices" in said[0]
    jchgen_command(*train, "one")
    assert_same_training("two", "one")


@pytest.mark.slow
def test_two_processes_train_like_one_and_stop_and_resume_together(
    command, pair, jchgen_command, site_file
):
    train = "train", *command.SMALL_MODEL, "--data", site_file, "--steps", 130, "--workdir"
    first, second = pair(*train, "two")
    command.wait_until(Path("two/metrics.jsonl").exists, first)
    second.send_signal(signal.SIGTERM)
    assert "Saved step" in command.finish(first, 130)
    command.finish(second, 130)

    said = [command.finish(process) for process in pair(*train, "two", slurm=True)]
    assert "Resuming" in said[0]
    assert "on 4 of 4 devices" in said[0]
    jchgen_command(*train, "one")
    assert_same_training("two", "one")
    assert_same_channels("two", "one")


@pytest.mark.slow
def test_two_processes_stream_their_own_records(command, pair, site_file):
    spy = (
        "import sys, jchgen.data.pipeline as p; p.RESIDENT_BYTES = 0\n"
        "import jchgen.data.dataset as d; d.BLOCK_BYTES = 2**12\n"
        "read, rounds = p.Index.read, p.Feed.rounds\n"
        "def tell(index, part): sys.stderr.write(f' block{part[0]} '); return read(index, part)\n"
        "def begin(*given): sys.stderr.write(' begin '); return rounds(*given)\n"
        "p.Index.read, p.Feed.rounds = tell, begin"
    )
    train = "train", *command.SMALL_MODEL, "--data", site_file, "--steps", 200, "--holdout", 0
    said = [command.finish(process) for process in pair(*train, "--workdir", "run", before=spy)]
    first, second = ({x for x in text.split(" begin ")[1].split() if "block" in x} for text in said)
    assert not first & second
    assert len(first | second) == 16
    log = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert log[-1]["error"] < log[0]["error"]


@pytest.mark.slow
def test_two_processes_sample_like_one_and_fail_together(command, pair, jchgen_command, site_run):
    sample = "sample", site_run, "--count", 2000, "--out"
    for process in pair(*sample, "two", before=SMALL_SHARDS):
        command.finish(process)
    assert len(list(Path("two").glob("shard-*"))) == 8
    jchgen_command(*sample, "one")
    command.assert_same_data("two", "one", 1e-4)

    before = fingerprint(jchgen.read("two").arrays().values())
    said = [command.finish(process, 2) for process in pair(*sample, "two", "--seed", 1)]
    assert "holds other data" in said[0]
    assert "Another process" in said[1]
    assert fingerprint(jchgen.read("two").arrays().values()) == before
