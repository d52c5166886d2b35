"""Compile for an H100, or lower for a TPU, on a machine that has neither. Nothing runs."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from benchmarks.programs import Program

Build = Callable[[Any], Program]
"""From the device that the program is for."""

# XLA's description of an H100 SXM.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
}
TARGET = (
    'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
    "dnn_version_info {major: 9 minor: 10} "
    f"gpu_device_info {{{' '.join(f'{name}: {value}' for name, value in H100.items())}}}"
)
NO_KERNEL = re.compile("parameter|constant|(get-)?tuple(-element)?|bitcast|opt-barrier|.*-done")
INSTRUCTION = re.compile(r"^ +(?:ROOT )?%\S+ = (?P<shape>.+?) (?P<op>[a-z-]+)\(.*", re.MULTILINE)
COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?^}", re.MULTILINE | re.DOTALL)


def as_if_on(backend: str) -> AbstractContextManager[Any]:
    """jchgen then takes that device's precision, layouts, batch sizes and compiler options."""
    return mock.patch.object(jax, "default_backend", return_value=backend)


def lower_for_tpu(build: Build) -> str:
    with as_if_on("tpu"):
        function, arrays, settings = build(jax.devices()[0])
        return function.trace(*arrays, *settings).lower(lowering_platforms=("tpu",)).as_text()


def count_for_h100(build: Build) -> dict[str, float]:
    """A loop counts as often as it runs or, if the caller decides that, once.

    `launches` are what the host starts: 1 means a single CUDA graph. An update in place counts as
    writing nothing.
    """
    jax.devices()  # loads the CUDA plugin
    (device,) = topologies.get_topology_desc(
        platform="cuda", topology="1x1x1", target_config=TARGET
    ).devices
    there = jax.sharding.NamedSharding(jax.sharding.Mesh([device], "rows"), jax.P())
    with as_if_on("gpu"), tempfile.TemporaryDirectory() as dump:
        function, arrays, settings = build(device)
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, jax.dtypes.result_type(x), sharding=there),
            arrays,
        )
        compiled = function.lower(*shapes, *settings).compile({"xla_dump_to": dump})
        thunks = max(Path(dump).glob("*thunk_sequence*")).read_text()
    computations = {
        "ENTRY" if match[1] else match[2]: list(INSTRUCTION.finditer(match[0]))
        for match in COMPUTATION.finditer(compiled.as_text())
    }
    written = list(_bytes_by_kernel(computations, "ENTRY"))
    return {
        "kernels": len(written),
        "written_mb": sum(written) / 1e6,
        "launches": len(re.findall(r"^(?:\d+: )?k[A-Z]", thunks, re.MULTILINE)),
    }


def _bytes_by_kernel(computations: dict[str, list[re.Match[str]]], name: str) -> Iterator[int]:
    for instruction in computations[name]:
        line, op, shape = instruction[0], instruction["op"], instruction["shape"]
        called = re.search(r"(?:body|calls|to_apply)=%([\w.-]+)", line)
        if op in ("while", "call"):
            passes = re.search(r'"known_trip_count":{"n":"(\d+)"', line)
            once = list(_bytes_by_kernel(computations, called[1]))
            yield from once * (int(passes[1]) if passes else 1)
        elif not NO_KERNEL.fullmatch(op):
            last = computations[called[1]][-1]["op"] if op == "fusion" else op
            sizes = [_bytes(*array) for array in re.findall(r"(\w+)\[([\d,]*)]", shape)]
            in_place = last in ("dynamic-update-slice", "fusion-start")
            # A library call's other results are its scratch space.
            yield 0 if in_place else sum(sizes[:1] if op == "custom-call" else sizes)


def _bytes(dtype: str, sides: str) -> int:
    bits = re.search(r"\d+", dtype)
    return (int(bits[0]) if bits else 8) * math.prod(int(n) for n in sides.split(",") if n) // 8
