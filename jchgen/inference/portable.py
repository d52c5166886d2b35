"""A model as a `jax.export` file, which holds its weights and runs without jchgen."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jchgen.base import files

TRACEBACKS = "jax_traceback_in_locations_limit"


class RowFunction(NamedTuple):
    call: Callable[[Array, Array, Array], Array]
    """From a seed, a row's number and its input, to its output."""
    row: jax.ShapeDtypeStruct


def write_portable(function: RowFunction, out: Path, platforms: Sequence[str] = ()) -> None:
    """The file's function takes a seed and any number of rows. No platforms: this machine's."""

    def call(seed: Array, rows: Array) -> Array:
        numbers = jnp.arange(rows.shape[0], dtype=np.uint32)
        return jax.vmap(function.call, (None, 0, 0))(seed, numbers, rows)

    shape = (*jax.export.symbolic_shape("rows"), *function.row.shape)
    inputs = jax.ShapeDtypeStruct((), np.int32), jax.ShapeDtypeStruct(shape, function.row.dtype)
    limit = jax.config.values[TRACEBACKS]
    jax.config.update(TRACEBACKS, 0)  # they would put this machine's paths into the file
    try:
        exported = jax.export.export(jax.jit(call), platforms=platforms or None)(*inputs)
    finally:
        jax.config.update(TRACEBACKS, limit)
    with files.atomic(out) as partial:
        partial.write_bytes(exported.serialize())
