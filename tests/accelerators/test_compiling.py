"""What a GPU or a TPU would run is compiled here, by the code that they would take."""

import re

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from benchmarks.accelerators import count_for_h100, lower_for_tpu
from benchmarks.counts import PROGRAMS
from benchmarks.programs import Program

SLOW = ("cddim", "forecast_", "site_fast, a full wideband")
# The others repeat their networks, take minutes, and are left to the benchmarks' counts.
FOR_H100 = [x for x in PROGRAMS if not re.match("forecast_(diffusion|wiener)|cddim, a", x)]
BUDGETS = {
    "cfmm, one channel": {"kernels": 450, "written_mb": 40, "launches": 1},
    "cddim, one channel": {"launches": 1},
    "site_fast, a full wideband batch": {"kernels": 45, "written_mb": 600, "launches": 1},
    "forecast_meanflow, a training step": {"written_mb": 10_000},
}


@pytest.fixture
def h100(require):
    require("jax_plugins.xla_cuda13")
    jax.config.update("jax_enable_compilation_cache", False)  # a cached program has no thunks
    compilation_cache.reset_cache()
    yield
    jax.config.update("jax_enable_compilation_cache", True)
    compilation_cache.reset_cache()


@pytest.mark.usefixtures("h100")
def test_a_loop_counts_once_for_each_pass():
    def halve(x):
        return jax.lax.fori_loop(0, 7, lambda _, x: jax.numpy.sin(x), x)

    counts = count_for_h100(lambda _: Program(jax.jit(halve), (jax.numpy.zeros(10**6),)))
    # The sine and the counter; and at most a copy of each before the loop.
    assert 14 <= counts["kernels"] <= 16
    assert round(counts["written_mb"]) in (28, 32)


@pytest.mark.usefixtures("h100")
@pytest.mark.parametrize(
    "work",
    [pytest.param(x, marks=[pytest.mark.slow] * (x != "cfmm, one channel")) for x in FOR_H100],
)
def test_it_compiles_for_an_h100_within_its_budget(work):
    counts = count_for_h100(PROGRAMS[work])
    assert min(counts.values()) > 0
    for name, most in BUDGETS.get(work, {}).items():
        assert counts[name] <= most


@pytest.mark.parametrize(
    "work",
    [pytest.param(x, marks=[pytest.mark.slow] * x.startswith(SLOW)) for x in PROGRAMS],
)
def test_it_lowers_for_a_tpu(work):
    text = lower_for_tpu(PROGRAMS[work])
    assert not re.search(r"custom_call @(lapack|cu|ducc)", text)
    assert ("bf16" in text) != work.startswith(("site_fast", "CRNet", "aligner"))
    if not work.endswith(("step", "models")):  # no weight is converted in a call
        signature, body = re.search(r"public @main\((.*?)\n(.*?)\n  }", text, re.DOTALL).groups()
        matrices = re.findall(r"(%arg\d+): tensor<\d+x[\dx]+f32>", signature)
        assert not set(matrices) & set(re.findall(r"convert (%arg\d+) .*bf16", body))
