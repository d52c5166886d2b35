"""This job's devices, and how rows are spread over them. Weights are whole on every device."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jchgen.base.errors import UserError
from jchgen.base.processes import ALONE, Processes
from jchgen.base.settings import Precision

ROWS = "rows"
# What a CUDA graph may hold. By default a convolution or a loop ends it, and costs a launch.
IN_CUDA_GRAPHS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,CONVOLUTION,WHILE"
GRAPH_FLAG, TUNING_FLAG = "xla_gpu_enable_command_buffer", "xla_gpu_enable_triton_gemm"


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiled(function: Callable[..., Any], branching: bool = False, **options: Any) -> Any:
    """`jax.jit` for a function that the host calls. A choice in XLA_FLAGS stands.

    A `branching` one is hundreds of tiny products in nested loops that end by their data. It keeps
    XLA's own graphs, and no product is tuned as a kernel of its own.
    """
    flag, value = (TUNING_FLAG, False) if branching else (GRAPH_FLAG, IN_CUDA_GRAPHS)
    ours = jax.default_backend() == "gpu" and flag not in os.environ.get("XLA_FLAGS", "")
    return jax.jit(function, compiler_options={flag: value} if ours else {}, **options)


def compute_dtype(precision: Precision) -> Any:
    if precision == "auto":
        return jnp.float32 if on_cpu() else jnp.bfloat16
    return jnp.dtype(precision).type


def processes() -> Processes:
    def anyone(mine: bool) -> bool:
        return bool(multihost_utils.process_allgather(np.int32(mine)).any())

    size = jax.process_count()
    return Processes(jax.process_index(), size, anyone) if size > 1 else ALONE


def training_mesh(batch_size: int) -> Mesh:
    """On every host, as many devices as can take equal parts of a batch."""
    hosts = [jax.local_devices(number) for number in range(jax.process_count())]
    if batch_size % len(hosts):
        raise UserError(f"--batch-size {batch_size} is no multiple of the {len(hosts)} processes.")
    counts = range(1, min(map(len, hosts)) + 1)
    each = max(count for count in counts if batch_size % (count * len(hosts)) == 0)
    return Mesh([device for host in hosts for device in host[:each]], ROWS)


def whole_on(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def from_host(arrays: Any, sharding: NamedSharding) -> Any:
    """Every process holds all of `arrays`, and sends its devices their parts."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), arrays
    )


def on_local_devices(weights: Any) -> Any:
    return jax.device_put(weights, whole_on(_local_mesh()))


def over_local_devices(function: Callable[..., Any], shared: Any, rows: tuple[Any, ...]) -> Any:
    """`function(shared, rows)` under `jit`, with a part of `rows` on each local device.

    Rows that do not divide evenly are computed by every device.
    """
    mesh = _local_mesh()
    if mesh.size == 1:
        return function(shared, rows)
    parts = PartitionSpec(None if len(rows[0]) % mesh.size else ROWS)
    specs = PartitionSpec(), parts
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=parts, check_vma=False)(
        shared, rows
    )


def _local_mesh() -> Mesh:
    return Mesh(jax.local_devices(), ROWS)
