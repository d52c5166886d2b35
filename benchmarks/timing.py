"""Timing with warm-up and synchronisation, and what a compiled function costs."""

import time
from collections.abc import Callable
from typing import Any

import jax

from benchmarks import turns
from benchmarks.programs import Program
from benchmarks.results import Results, summary
from jchgen.base.devices import on_cpu

# A training step is slow on a CPU, and its first few also map their memory.
STEP_SECONDS, STEP_WARM_UPS = 5.0, 3
# An accelerator's calls are short, and its time is dear.
ACCELERATOR_SECONDS = 1.0


def timed(
    work: Callable[[], Any], batch: int | None = None, budget: float = 2.0, warm_ups: int = 1
) -> dict[str, float]:
    """`work` returns JAX arrays, which are waited for, or has finished when it returns."""
    for _ in range(warm_ups):
        jax.block_until_ready(work())
    seconds: list[float] = []
    budget = budget if on_cpu() else min(budget, ACCELERATOR_SECONDS)
    with turns.alone():
        deadline = time.perf_counter() + budget
        while (start := time.perf_counter()) < deadline:
            jax.block_until_ready(work())
            seconds.append(time.perf_counter() - start)
    return summary(seconds, batch)


def profile(results: Results, program: Program, batch: int, loops: int = 1) -> dict[str, float]:
    """With its input on the device. `loops` is how often its main loop runs.

    XLA's count of operations takes a loop's body once, and only its CPU back end always gives one.
    """
    function, arrays, settings = program = program._replace(arrays=jax.device_put(program.arrays))
    started = time.perf_counter()
    lowered = function.lower(*arrays, *settings)
    memory = lowered.compile().memory_analysis()
    figures = {} if turns.side_by_side() else {"compile_s": time.perf_counter() - started}
    figures |= timed(program, batch)
    moved = memory.argument_size_in_bytes + memory.output_size_in_bytes
    figures["memory_mb"] = (moved + memory.temp_size_in_bytes) / 1e6
    if loops and (limits := results.limits) and jax.default_backend() == "cpu":
        operations = loops * lowered.cost_analysis()["flops"]
        least_seconds = max(operations / limits["flops"], moved / limits["memory_bytes_per_s"])
        figures["mflop_each"] = operations / batch / 1e6
        figures["of_limit"] = 1e3 * least_seconds / figures["median_ms"]
    return figures
