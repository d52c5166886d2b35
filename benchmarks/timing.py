"""Timing with warm-up and synchronisation, and the table that a benchmark leaves."""

import json
import os
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jchgen.training.config import compute_dtype, on_cpu

# PyTorch shares the GPU in these runs. JAX reads this when it first touches the device.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def median_seconds(
    work: Callable[[], Any], budget_seconds: float = 2.0, warm_ups: int = 1
) -> float:
    """`work` returns JAX arrays, which are waited for, or has finished when it returns."""
    for _ in range(warm_ups):
        jax.block_until_ready(work())
    times: list[float] = []
    while sum(times) < budget_seconds:
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_flops() -> float:
    """What a large matrix product reaches, in the type that the networks compute in."""
    side = 2048 if on_cpu() else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), compute_dtype("auto"))
    return 2 * side**3 / median_seconds(lambda: jnp.matmul(matrix, matrix))


class Results:
    """Prints and saves each row as it comes, so that a run cut short keeps its figures."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._content: dict[str, Any] = {
            "device": jax.devices()[0].device_kind,
            "cpu_cores": os.cpu_count(),
            "python": platform.python_version(),
            "jax": jax.__version__,
            "rows": [],
        }

    def add(self, work: str, implementation: str, **figures: float) -> None:
        listed = "  ".join(f"{name} {value:,.5g}" for name, value in figures.items())
        print(f"{work:<24}{implementation:<28}{listed}", flush=True)
        self._content["rows"].append({"work": work, "implementation": implementation, **figures})
        self._out.parent.mkdir(parents=True, exist_ok=True)
        self._out.write_text(json.dumps(self._content, indent=2) + "\n")
