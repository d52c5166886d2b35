"""3×3 convolution by Winograd's minimal filtering, with about a fifth of the multiplications.

Along each axis, tiles of the image and the kernel are taken to a few points. There the convolution
is one product of matrices for each point. It pays on a CPU, where arithmetic is the limit, and it
magnifies rounding, so it needs float32.

XLA's CPU loops are fast only while features are their last axis. So rows are mixed by sums of
slices, columns by a batch of small products, and every row point keeps an array of its own.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import linear_call
from jaxtyping import Array, Float

Image = Float[Array, "batch height width features"]
Points = list[Float[Array, "column_points tiles features"]]
"""One array for each row point."""
Kernel = list[Float[Array, "column_points inputs outputs"]]

# By the size of a tile. Infinity is one more. These keep the rounding small.
POINTS = {
    2: (0, 1, -1),
    4: (0, 1, -1, 2, -1 / 2),
    8: (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4 / 3, -3 / 4),
}
# The cost of mixing columns grows as the square of their number, so wider images are cut up.
MOST_COLUMNS, STRIP = 64, 30


class Axis(NamedTuple):
    """output = `back`ᵀ (`image` @ input ⊙ `kernel` @ taps), in each tile."""

    image: Float[np.ndarray, "points patch"]
    """A patch is a tile and one more pixel on each side."""
    kernel: Float[np.ndarray, "points 3"]
    back: Float[np.ndarray, "points patch"]


@cache
def _axis(length: int, tile: int) -> Axis:
    """A side of 1 or 2 meets only zeros beyond its ends, and so needs fewer points."""
    if length == 1:
        image, kernel, back = np.eye(1), np.eye(3)[1:2], np.eye(1)
    elif length == 2:
        image, back = np.array([[1.0, 1], [0, 1], [1, 0]]), np.array([[1.0, 1], [1, 0], [0, 1]])
        kernel = np.array([[0.0, 1, 0], [0, -1, 1], [1, -1, 0]])
    else:

        def powers(terms: int) -> np.ndarray:
            return np.vstack([np.vander(POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

        return Axis(np.linalg.inv(powers(tile + 2)).T.round(12), powers(3), _rimmed(powers(tile)))
    return Axis(_rimmed(image), kernel, _rimmed(back))


def _rimmed(matrix: np.ndarray) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (1, 1)))


def _axes(height: int, width: int) -> tuple[Axis, Axis]:
    """Large tiles multiply least, but make the most weights to read and kernels to start.

    That is what limits a lone frame of a predictor, which is small and square.
    """
    width = STRIP + 2 if width > MOST_COLUMNS else width
    if height > 4 and height * width <= 256:
        return _axis(height, 2), _axis(width, 4)
    return _axis(height, 4), _axis(width, 4 if width <= 4 else 8)


def transform(kernel: Float[Any, "3 3 inputs outputs"], height: int, width: int) -> Kernel:
    rows, columns = _axes(height, width)
    mixes = (np.kron(point[None], columns.kernel).astype(np.float32) for point in rows.kernel)
    return [(mix @ kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:]) for mix in mixes]


def convolve(image: Image, kernel: Kernel, training: bool) -> Image:
    """With zero padding. `training` gives a faster gradient, in a form that `vmap` cannot take."""
    _, height, width, _ = image.shape
    if width > MOST_COLUMNS:
        padded = jnp.pad(image, ((0, 0), (0, 0), (1, -width % STRIP + 1), (0, 0)))
        strips = [padded[:, :, at : at + STRIP + 2] for at in range(0, width, STRIP)]
        inner = convolve(jnp.concatenate(strips), kernel, training)[:, :, 1:-1]
        return jnp.concatenate(jnp.split(inner, len(strips)), axis=2)[:, :, :width]

    rows, columns = _axes(height, width)
    inward = rows.image, _banded(columns.image, width), height
    outward = rows.back, _banded(columns.back, width), height
    spread, gather = partial(_spread, *inward), partial(_gather, *outward)
    if training:
        spread = _with_transpose(spread, partial(_gather, *inward))
        gather = _with_transpose(gather, partial(_spread, *outward))
    return gather([_product(*pair) for pair in zip(spread(image), kernel, strict=True)])


def _with_transpose(linear: Callable[[Any], Any], transpose: Callable[[Any], Any]) -> Any:
    """JAX's own transposes are right, but in forms that XLA runs slowly."""
    return partial(linear_call, lambda _, x: linear(x), lambda _, x: transpose(x), ())


def _banded(patch: np.ndarray, length: int) -> Float[np.ndarray, "points tiles length"]:
    """`patch`, at the place of each tile."""
    tile = patch.shape[1] - 2
    tiles = -(-length // tile)
    band = np.zeros((len(patch), tiles, tiles * tile + 2))
    for number in range(tiles):
        band[:, number, number * tile : (number + 1) * tile + 2] = patch
    return band[..., 1 : length + 1]


def _spread(rows: np.ndarray, band: np.ndarray, height: int, image: Image) -> Points:
    (points, tiles, width), tile = band.shape, rows.shape[1] - 2
    batch, features, count = image.shape[0], image.shape[-1], -(-height // tile)
    mixed = _mix_columns(band.reshape(-1, width), image).reshape(batch, height, points, tiles, -1)

    def row(offset: int) -> Array | None:
        """That row of every patch."""
        above = int(offset == 0)  # the first patch begins outside the image
        taken = mixed[:, (tile if above else offset) - 1 :: tile][:, : count - above]
        return _padded(taken, above, count - above - taken.shape[1]) if taken.shape[1] else None

    patch = [row(offset) for offset in range(tile + 2)]
    return [
        jnp.moveaxis(_weighted(weights, patch), 2, 0).reshape(points, -1, features)
        for weights in rows
    ]


def _gather(rows: np.ndarray, band: np.ndarray, height: int, each: Points) -> Image:
    """The transpose of `_spread`."""
    (points, tiles, width), tile = band.shape, rows.shape[1] - 2
    features, count = each[0].shape[-1], -(-height // tile)
    batch = each[0].shape[1] // (count * tiles)
    parts = [
        jnp.moveaxis(part.reshape(points, batch, count, 1, tiles, features), 0, 3) for part in each
    ]
    # Pairs of the weights on a tile's rows, and what they weigh.
    terms = list(zip(rows[:, 1:-1], parts, strict=True))
    if count > 1:  # a patch's first and last rows lie in the tiles before and after it
        first_row, last_row = np.eye(tile)[[0, -1]]
        for weights, part in zip(rows, parts, strict=True):
            terms.append((weights[0] * last_row, _padded(part[:, 1:], 0, 1)))
            terms.append((weights[-1] * first_row, _padded(part[:, :-1], 1, 0)))
    mixed: Any = sum(w.reshape(1, 1, -1, 1, 1, 1) * part for w, part in terms if w.any())
    mixed = mixed.reshape(batch, count * tile, points * tiles, features)[:, :height]
    return _mix_columns(band.reshape(-1, width).T, mixed)


def _padded(tiles: Array, above: int, below: int) -> Array:
    return jnp.pad(tiles, [(0, 0), (above, below), *[(0, 0)] * (tiles.ndim - 2)])


def _weighted(weights: np.ndarray, parts: list[Array | None]) -> Any:
    terms = [float(w) * x for w, x in zip(weights, parts, strict=True) if w and x is not None]
    return sum(terms[1:], terms[0]) if terms else jnp.zeros_like(parts[1])  # type: ignore[arg-type]


def _mix_columns(mix: Float[np.ndarray, "new old"], image: Image) -> Image:
    batch, height, width, features = image.shape
    mixes = jnp.broadcast_to(mix.astype(np.float32), (batch * height, *mix.shape))
    return _product(mixes, image.reshape(-1, width, features)).reshape(batch, height, -1, features)


_product = partial(jnp.matmul, precision="highest")
