"""One possible world: in it, each training user has a fixed luck and fixed random numbers.

A position takes its paths from the neighbour whose weight times luck is the largest. Over all
worlds, that draws a neighbour by its weight. Within one, each user has a patch of the site, and at
a patch's border the paths of one user fade into those of the next.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from jchgen.data.places import SAME_PLACE_M

# The share of the distances to the neighbours over which the farthest ones fade out.
MARGIN = 0.15


class Places(NamedTuple):
    """The users' distinct places, each with its run of `rows`."""

    places: Float[Any, "places 3"]
    first: Int[Any, " places"]
    count: Int[Any, " places"]
    rows: Int[Any, " users"]
    of_user: Int[Any, " users"]
    clarity: Float[Any, " users"] | None
    """The share of each one's power that is not noise, and so its weight. None: all are exact."""

    @classmethod
    def of(cls, anchors: Float[np.ndarray, "users 3"], clarity: np.ndarray | None) -> "Places":
        places, place, count = np.unique(anchors, axis=0, return_inverse=True, return_counts=True)
        runs = count.cumsum() - count, count, place.argsort(kind="stable"), place
        first, many, rows, of_user = (x.astype(np.int32) for x in runs)
        return cls(places, first, many, rows, of_user, clarity)

    def weights(self, rows: Int[Array, "*batch"]) -> Float[Array, "*batch"] | float:
        return 1.0 if self.clarity is None else self.clarity[rows]

    def user_at(self, place: Int[Array, "*batch"], lot: Float[Array, "*batch"]) -> Array:
        """`lot` is uniform on [0, 1)."""
        return self.rows[self.first[place] + (lot * self.count[place]).astype(np.int32)]


class Near(NamedTuple):
    """The neighbours of positions, each position in a world of its own key."""

    rows: Int[Array, "batch neighbours"]
    presence: Float[Array, "batch neighbours"]
    """It falls to 0 as one leaves the list, so that nothing jumps then."""
    luck: Float[Array, "batch neighbours"]
    """Gumbel noise."""
    keys: Key[Array, "batch neighbours"]


def near(
    places: Places,
    worlds: Key[Array, " batch"],
    apart: Float[Array, "batch 3"],
    count: int,
    skip: int,
) -> Near:
    """The `count` nearest places after the `skip` nearest, and one of the users at each."""
    skip = min(skip, len(places.places) - 1)
    found, distance = (x[:, skip:] for x in nearest(places.places, apart, skip + count + 1))
    found = found[:, :count]
    presence = jnp.ones(found.shape)
    if distance.shape[1] > count:
        inside = distance[:, -1:] - distance[:, :-1]
        presence = jnp.clip(inside / (MARGIN * inside[:, :1] + 1e-9), 1e-9, 1)
    keys, luck, lot = lots(worlds, found)
    rows = places.user_at(found, lot)
    return Near(rows, presence * places.weights(rows), luck, keys)


def nearest(
    places: Float[Array, "places 3"], apart: Float[Array, "batch 3"], count: int
) -> tuple[Int[Array, "batch n"], Float[Array, "batch n"]]:
    """Up to `count` rows, and their distances."""
    x, y, z = (apart[:, axis, None] - places[None, :, axis] for axis in range(3))
    closest, found = largest(-(x * x + y * y + z * z), min(count, len(places)))
    return found, jnp.sqrt(-closest)


def lots(worlds: Key[Array, " batch"], places: Int[Array, "batch n"]) -> tuple[Array, Array, Array]:
    """Each place's key in its world, its luck, and a number that is uniform on [0, 1)."""
    keys = jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)))(worlds, places)
    pairs = jax.vmap(jax.vmap(lambda key: jax.random.uniform(key, (2,), minval=1e-7)))(keys)
    return keys, -jnp.log(-jnp.log(pairs[..., 0])), pairs[..., 1]


def largest(values: Float[Array, "batch n"], count: int) -> tuple[Array, Array]:
    """`top_k`. If XLA merged later slices into it, a CPU would sort the whole row."""
    top, which = jax.lax.optimization_barrier(jax.lax.top_k(values, count))
    return top, which


def noise(keys: Key[Array, "batch n"], numbers: Int[Array, "batch n"], *shape: int) -> Array:
    """Uniform on [−1, 1), of that shape for each of a user's `numbers`."""

    def one(key: Array, number: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, number), shape, minval=-1)

    return jax.vmap(jax.vmap(one))(keys, numbers)


def normal(uniform: Array) -> Array:
    return jax.lax.erf_inv(0.9995 * uniform) * np.float32(2**0.5)


def remoteness(distances: Float[Array, "batch neighbours"]) -> Float[Array, " batch"]:
    """0 at a training user, and about 1 between them."""
    return jnp.tanh(6 * distances.min(axis=1) / (distances.max(axis=1) + SAME_PLACE_M))
