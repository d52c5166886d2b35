"""Many small matrices, without LAPACK.

On a CPU, its batches take threads from XLA's pool, so that two at once wait for each other for
ever. And a solve with several right-hand sides wakes OpenBLAS's threads, which then spin.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Inexact


def inverse_root(matrix: Inexact[Array, "n n"]) -> Inexact[Array, "n n"]:
    """The upper triangular R whose R·Rᴴ is the inverse of a positive definite matrix."""
    size = len(matrix)

    def eliminate(column: Array, both: Array) -> Array:
        pivot = both[:, column] * jax.lax.rsqrt(jnp.maximum(both[column, column].real, 1e-12))
        order = jnp.arange(size)[None]
        rest = both - pivot[:, None] * jnp.where(order > column, pivot[None, :size].conj(), 0)
        return jnp.where(order == column, pivot[:, None], rest)

    return jax.lax.fori_loop(0, size, eliminate, jnp.vstack([matrix, jnp.eye(size)]))[size:]
