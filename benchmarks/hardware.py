"""The limits that the other suites are held against."""

import importlib.metadata
import importlib.util
import os
import platform
import tempfile
import time

import jax
import jax.numpy as jnp

from benchmarks import turns
from benchmarks.results import Results
from benchmarks.timing import timed
from jchgen.base.devices import compute_dtype, on_cpu

DISK_PARTS, PART_BYTES = 32, 2**26


def run(results: Results) -> None:
    torch = importlib.util.find_spec("torch") is not None
    side = 2048 if on_cpu() else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), compute_dtype("auto"))
    product = timed(lambda: matrix @ matrix, 2 * side**3)["per_second"]

    values, add_one = (
        jnp.zeros(2**26 if on_cpu() else 2**28),
        jax.jit(lambda x: x + 1, donate_argnums=0),
    )

    def sweep() -> jax.Array:
        nonlocal values
        return (values := add_one(values))

    memory = timed(sweep, 2 * values.nbytes)["per_second"]
    disk = _disk_bytes_per_second(1 if results.small else DISK_PARTS)
    limits = {
        "flops": product,
        "memory_bytes_per_s": memory,
        "disk_bytes_per_s": disk,
    }
    machine = {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "cpu_cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ["jax", *["torch"] * torch]},
    }
    results.note(limits=limits, machine=machine)
    results.add("Matrix product, GFLOP", "JAX", per_second=product / 1e9)
    results.add("Device memory, MB read and written", "JAX", per_second=memory / 1e6)
    results.add("Disk, MB written and synced", "Python", per_second=disk / 1e6)


def _disk_bytes_per_second(parts: int) -> float:
    part = os.urandom(PART_BYTES)
    with tempfile.TemporaryFile() as file, turns.alone():
        started = time.perf_counter()
        for _ in range(parts):
            file.write(part)
        file.flush()
        os.fsync(file.fileno())
        return parts * PART_BYTES / (time.perf_counter() - started)
