"""Many small Hermitian matrices, each packed as its real part plus its imaginary part.

The one is symmetric and the other antisymmetric, so nothing is lost, and inner products are kept.
The matrices' own axes come first, so that all of them take each step together. LAPACK takes them
one by one, and jaxlib's calls of it deadlock if they come from as many threads as there are cores.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jchgen.base.devices import on_cpu

Packed = Float[Array, "size size *count"]
Vectors = Float[Array, "2 size *count"]
"""Real and imaginary parts."""

# XLA would otherwise fuse a chain of sums, and compute the inner ones many times over.
settled = jax.lax.optimization_barrier
MOST_UNROLLED = 32


def pack(matrices: Complex[Array, "size size *count"]) -> Packed:
    return matrices.real + matrices.imag


def unpack(packed: Packed) -> Complex[Array, "size size *count"]:
    mirrored = packed.swapaxes(0, 1)
    return jax.lax.complex(packed + mirrored, packed - mirrored) / 2


def inverse(packed: Packed) -> Packed:
    """Of positive definite matrices, by Beaton's sweep operator."""

    def sweep(_: int, m: Packed) -> Packed:
        # The swept row and column go last, so that the next pivot is in the corner again.
        end = jnp.ones_like(m[0, :1])
        column, row = jnp.concatenate([m[1:, 0], end]), jnp.concatenate([m[0, 1:], end])
        half = 0.5 / m[0, :1]
        column, row, real, imag = settled(
            (column, row, (column + row) * half, (column - row) * half)
        )
        rest = jnp.pad(m[1:, 1:], [(0, 1), (0, 1)] + [(0, 0)] * (m.ndim - 2))
        return rest - column[:, None] * real[None] + row[:, None] * imag[None]

    unroll = 2 if on_cpu() else MOST_UNROLLED
    return jax.lax.fori_loop(0, len(packed), sweep, -packed, unroll=unroll)


def times(packed: Packed, vectors: Vectors) -> Vectors:
    """As sums of slices: as products, these many tiny matrices are several times slower."""
    real, imag = vectors
    plus, minus, size = (real + imag) / 2, (real - imag) / 2, range(len(packed))
    direct, mirrored = settled((jnp.stack([minus, plus]), jnp.stack([plus, -minus])))
    terms = (
        packed[None, :, k] * direct[:, k, None] + packed[None, k] * mirrored[:, k, None]
        for k in size
    )
    return settled(sum(terms))


@jax.custom_vjp
def solve(packed: Packed, its_inverse: Packed, vectors: Vectors) -> Vectors:
    """With the exact gradient in the matrices, at the cost of one more product."""
    return times(its_inverse, vectors)


def _forward(packed: Packed, its_inverse: Packed, vectors: Vectors) -> tuple[Array, tuple]:
    solved = times(its_inverse, vectors)
    return solved, (its_inverse, solved)


def _backward(kept: tuple[Packed, Vectors], cotangent: Vectors) -> tuple[Packed, None, Vectors]:
    its_inverse, solved = kept
    back = times(its_inverse, cotangent)
    # The Hermitian part of -back·solvedᴴ.
    return -(_packed_outer(back, solved) + _packed_outer(solved, back)) / 2, None, back


def _packed_outer(left: Vectors, right: Vectors) -> Packed:
    return (left[0] + left[1])[:, None] * right[0][None] + (left[1] - left[0])[:, None] * right[1][
        None
    ]


solve.defvjp(_forward, _backward)
