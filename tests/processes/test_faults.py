"""A full disk, too little memory, damage, rivals and divergence, each met by a real process."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jchgen


def disk_of(size):
    """A write that would take a file past `size` fails, as one on a full disk does."""
    return f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, -1))"


# A program that did not fit would be left, cut short, in the cache that all tests share.
NO_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false"}


def flip_bits(folder):
    path = max(filter(Path.is_file, folder.rglob("*")), key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture
def train(command, site_file):
    return "train", *command.SMALL_MODEL, "--data", site_file, "--steps", 1000, "--workdir"


@pytest.mark.slow
def test_a_full_disk_keeps_finished_shards(command, jchgen_command, site_run):
    fills_up = (
        "import resource, jchgen.data.outputs as o, jchgen.data.records as r\n"
        "o.SHARD_BYTES, r.WRITERS, write = 2**19, 1, r._write_shard\n"
        "def then_full(manifest, path, shard):\n"
        "    if '00003' in path.name: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))\n"
        "    write(manifest, path, shard)\n"
    )
    sample = "sample", site_run, "--count", 30_000, "--out"
    said = command(*sample, "out", status=2, before=fills_up + "r._write_shard = then_full")
    assert "shard-00003.array_record: cannot be written" in said
    assert len(list(Path("out").glob("*shard*"))) == 3
    assert "damaged" not in command(*sample, "out", before=fills_up)
    jchgen_command(*sample, "unbroken")
    command.assert_same_data("out", "unbroken", 1e-5)


@pytest.mark.parametrize("name", ["out.npz", pytest.param("out.mat", marks=pytest.mark.slow)])
def test_a_full_disk_keeps_the_file_that_was_to_be_replaced(command, site_file, name):
    Path(name).write_text("mine")
    said = command(
        "convert", site_file, "--out", name, "--overwrite", status=2, before=disk_of(999)
    )
    assert f"File too large: '{name}'" in said
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "mine")]


@pytest.mark.slow
def test_training_outlives_a_damaged_checkpoint_and_a_full_disk(command, train):
    command(*train, "unbroken", "--checkpoint-seconds", 0.1)
    run = shutil.copytree("unbroken", Path("run"))
    flip_bits(run / "checkpoints/1000/weights")
    said = command("sample", run, "--count", 1, "--out", "out.npz", status=2)
    assert "1000 is damaged" in said
    assert "run its training again" in said

    said = command(*train, run, status=2, before=disk_of(100_000), **NO_CACHE)
    assert "step 1,000 is damaged" in said
    assert "a checkpoint cannot be written" in said
    assert "Resuming" in command(*train, run)
    assert jchgen.load(run).fingerprint() == jchgen.load("unbroken").fingerprint()
    assert len(list(run.glob("damaged-1000-*/1000"))) == 1


def test_the_same_command_remakes_damaged_shards(
    command, jchgen_command, refusal, site_file, monkeypatch, capsys
):
    monkeypatch.setattr("jchgen.data.conversion.SHARD_BYTES", 2**13)
    monkeypatch.setattr("jchgen.importers.named_array.SLAB_BYTES", 2**13)
    jchgen_command("convert", site_file, "--out", "data")
    first, second, third, *_ = sorted(Path("data").glob("shard-*"))
    first.write_bytes(first.read_bytes()[:999] + b"flip" + first.read_bytes()[1003:])
    second.write_bytes(b"")
    third.unlink()
    assert "remakes damaged shards" in refusal("inspect", "data")
    jchgen_command("convert", site_file, "--out", "data")
    assert capsys.readouterr().err.count("is damaged") == 2
    command.assert_same_data("data", site_file)


@pytest.mark.parametrize(
    "out", [*(pytest.param(x, marks=pytest.mark.slow) for x in ("run", "folder")), "file.npz"]
)
def test_a_second_command_is_turned_away(command, train, site_file, site_run, out):
    jobs = {"run": train, "folder": ("sample", site_run, "--count", 200_000, "--out")}
    job = *jobs.get(out, ("convert", site_file, "--out")), out
    held = "import os, time\nsync = os.fsync\ndef wait(file):\n    open('waiting', 'w').close()\n"
    held += "    while not os.path.exists('go'): time.sleep(0.05)\n    sync(file)\nos.fsync = wait"
    first = command.start(*job, before=held)
    command.wait_until(Path("waiting").exists, first)
    assert "another command is writing here" in command(*job, status=2)
    Path("go").touch()
    command.finish(first)


@pytest.mark.slow
def test_a_loss_that_turns_nan_keeps_the_last_good_checkpoint(command, train):
    # So steep a decay multiplies the weights by ever more as the rate warms up.
    unstable = "--optimizer.weight-decay", 1e5, "--optimizer.warmup", 0.1
    said = command(*train, "run", *unstable, "--checkpoint-seconds", 0, status=2)
    assert "Training diverged" in said
    assert "is kept" in said
    weights = jchgen.load("run").variables["params"]["input"]["kernel"]
    assert np.isfinite(weights).all()


@pytest.mark.slow
def test_too_little_memory_is_named(command, site_file):
    flags = "--config", "site_meanflow", "--network.width", 200_000, "--data", site_file
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**36, -1))"
    assert "jchgen: out of memory" in command("train", *flags, status=2, before=limit)
