"""Timing with warm-up and synchronisation, and what a compiled function costs."""

import time
from collections.abc import Callable
from typing import Any

import jax

from benchmarks.results import Results, summary


def timed(
    work: Callable[[], Any], batch: int | None = None, budget: float = 2.0, warm_ups: int = 1
) -> dict[str, float]:
    """`work` returns JAX arrays, which are waited for, or has finished when it returns."""
    for _ in range(warm_ups):
        jax.block_until_ready(work())
    seconds: list[float] = []
    deadline = time.perf_counter() + budget
    while (start := time.perf_counter()) < deadline:
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    return summary(seconds, batch)


def flops(function: Callable[..., Any], *arguments: Any) -> float:
    """By XLA's count, which takes a loop's body once. Only its CPU back end always gives one."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function).lower(*shapes).cost_analysis()["flops"]


def profile(
    results: Results, function: Callable[..., Any], *arguments: Any, batch: int, loops: int = 1
) -> dict[str, float]:
    """Of a pure function on the device. `loops` is how often its main loop runs."""
    arguments, started = jax.device_put(arguments), time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    compile_seconds, memory = time.perf_counter() - started, compiled.memory_analysis()
    figures = timed(lambda: compiled(*arguments), batch)
    moved = memory.argument_size_in_bytes + memory.output_size_in_bytes
    operations, limits = loops * flops(function, *arguments), results.content["limits"]
    least_seconds = max(operations / limits["flops"], moved / limits["memory_bytes_per_s"])
    return figures | {
        "compile_s": compile_seconds,
        "memory_mb": (moved + memory.temp_size_in_bytes) / 1e6,
        "mflop_each": operations / batch / 1e6,
        "of_limit": 1e3 * least_seconds / figures["median_ms"],
    }
