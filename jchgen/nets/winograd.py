"""3×3 convolution by Winograd's minimal filtering, with a quarter of the multiplications.

It pays on a CPU, where arithmetic is the limit. It magnifies rounding, so it needs float32.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

TILE, PATCH = 4, 6
# Where the polynomials of a patch and of the kernel are multiplied, besides at infinity.
POINTS = (0, 1, -1, 2, -0.5)

_product = partial(jnp.matmul, precision="highest")


def _at_points(terms: int) -> Float[np.ndarray, "points terms"]:
    """Evaluates a polynomial in two variables, with that many terms in each."""
    along_one = np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(along_one, along_one)


def transformed(
    kernel: Float[Any, "3 3 inputs outputs"],
) -> Float[np.ndarray, "6 6 inputs outputs"]:
    flat = _at_points(3).astype(np.float32) @ np.asarray(kernel).reshape(9, -1)
    return flat.reshape(PATCH, PATCH, *kernel.shape[2:])


def convolve(
    image: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "6 6 inputs outputs"],
    *_: Any,
    **__: Any,
) -> Float[Array, "batch height width outputs"]:
    """Stands in for `lax.conv_general_dilated`, with zero padding and sides that 4 divides."""
    batch, height, width, inputs = image.shape
    padded = jnp.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = jnp.stack(
        [
            padded[:, i::TILE, j::TILE][:, : height // TILE, : width // TILE]
            for i, j in np.ndindex(PATCH, PATCH)
        ]
    )
    points = PATCH**2
    x = _product(np.linalg.inv(_at_points(PATCH)).T.astype(np.float32), patches.reshape(points, -1))
    x = _product(x.reshape(points, -1, inputs), kernel.reshape(points, inputs, -1))
    x = _product(_at_points(TILE).T.astype(np.float32), x.reshape(points, -1))
    tiles = x.reshape(TILE, TILE, batch, height // TILE, width // TILE, -1)
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1)
