"""What a process sets for a device, and what it leaves to the user."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import jchgen
from benchmarks.accelerators import as_if_on
from jchgen.base import devices
from jchgen.cli import process
from jchgen.data.outputs import Output
from jchgen.data.records import begun_provenance
from jchgen.site import synthesis


def printed(program, **environment):
    kept = {key: x for key, x in os.environ.items() if not key.startswith(("XLA", "TF_", "GLIBC"))}
    words = [sys.executable, "-c", program]
    return subprocess.check_output(words, env=kept | environment, text=True).strip()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "false"),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true"),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, "None"),
    ],
)
def test_jax_takes_only_the_memory_that_it_needs(environment, expected):
    program = "import jchgen, os; print(os.getenv('XLA_PYTHON_CLIENT_PREALLOCATE'))"
    assert printed(program, **environment) == expected


@pytest.mark.parametrize(
    ("plugin", "platforms", "level"), [(True, "", None), (True, "cpu", "3"), (False, "", "3")]
)
def test_only_a_cpus_log_is_hidden(tmp_path, monkeypatch, plugin, platforms, level):
    monkeypatch.setattr(process, "_has_accelerator_plugin", lambda: plugin)
    environment = {"JAX_PLATFORMS": platforms, "XDG_CACHE_HOME": str(tmp_path)}
    with mock.patch.dict(os.environ, environment, clear=True):
        process._keep_compiled_programs()
        assert os.getenv("TF_CPP_MIN_LOG_LEVEL") == level


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is glibc's setting.")
def test_a_threads_large_buffer_is_mapped_only_once():
    program = """
import resource, threading
from jchgen.cli.process import reuse_memory
reuse_memory()
def faults():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    b"x" * 2**27
    print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
threading.Thread(target=lambda: (faults(), faults())).start()"""
    first, second = map(int, printed(program).split())
    assert second < first / 10


def test_the_users_choice_of_cuda_graphs_stands(monkeypatch):
    def options(backend):
        with as_if_on(backend), mock.patch("jax.jit") as jit:
            devices.compiled(abs)
        return jit.call_args.kwargs["compiler_options"]

    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert "CONVOLUTION" in options("gpu")[devices.GRAPH_FLAG]
    assert not options("tpu")
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")
    assert not options("gpu")


def test_a_shard_fills_a_gpus_batch_and_a_cpu_can_finish_the_folder(
    site_run, jchgen_command, monkeypatch
):
    monkeypatch.setattr("jchgen.data.outputs.SHARD_BYTES", 2**14)
    model, settings = jchgen.load(site_run), {"draws": None, "steps": None, "seed": 0}
    sampler = vars(model.family)["sampler"] = mock.Mock(wraps=model.family.sampler)
    assert model.full_batch == 8192  # a CPU's, which it keeps
    with as_if_on("gpu"):
        synthesis.synthesise(model, 3 * model.full_batch, Output(Path("out")), **settings)
    assert [len(call.args[2]) for call in sampler.call_args_list] == [model.full_batch] * 3
    expected = jchgen.read("out").arrays()

    Path("out/shard-00001.array_record").unlink()
    jchgen_command("sample", site_run, "--count", 3 * model.full_batch, "--out", "out")
    assert begun_provenance(Path("out"))["rows_per_shard"] == model.full_batch
    for key, column in jchgen.read("out").arrays().items():
        np.testing.assert_array_equal(column, expected[key])


def test_a_model_has_one_fingerprint_on_every_device(site_run):
    with as_if_on("gpu"):
        there = jchgen.load(site_run).fingerprint()
    assert there == jchgen.load(site_run).fingerprint()
